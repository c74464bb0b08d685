/* `system.h` for Windows 10 and later. */
#ifdef _WIN32
#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0A00
#define WIN32_LEAN_AND_MEAN
#include "system.h"

#include <malloc.h>
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

#define SECOND 1000000000
#define MILLISECOND 1000000
#define HIGH_RESOLUTION_TIMER 2 /* which older headers lack */

_Static_assert(sizeof(Lock) == sizeof(SRWLOCK) && sizeof(Condition) == sizeof(CONDITION_VARIABLE),
               "the header stands in for these types");

/* Clocks and waits */

int64_t fj_nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * SECOND +
           ticks.QuadPart % rate.QuadPart * SECOND / rate.QuadPart;
}

static DWORD milliseconds(int64_t nanoseconds) {
    int64_t count = (nanoseconds + MILLISECOND - 1) / MILLISECOND;
    return count < INFINITE ? (DWORD)count : INFINITE - 1;
}

/* `Sleep` rounds up to the scheduler's tick of 15 ms. */
void fj_sleep(int64_t nanoseconds) {
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION_TIMER, TIMER_ALL_ACCESS);
    LARGE_INTEGER from_now = {.QuadPart = -nanoseconds / 100};
    if (timer && SetWaitableTimer(timer, &from_now, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    else Sleep(milliseconds(nanoseconds));
    if (timer) CloseHandle(timer);
}

void fj_yield(void) { SwitchToThread(); }

void fj_lock(Lock *lock) { AcquireSRWLockExclusive((SRWLOCK *)lock); }
void fj_unlock(Lock *lock) { ReleaseSRWLockExclusive((SRWLOCK *)lock); }
void fj_wake_all(Condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }

void fj_wait(Condition *condition, Lock *lock) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)lock, INFINITE, 0);
}

void fj_wait_at_most(Condition *condition, Lock *lock, int64_t nanoseconds) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)lock,
                              milliseconds(nanoseconds), 0);
}

/* Threads */

typedef struct {
    void *(*run)(void *);
    void *argument;
} Start;

static unsigned __stdcall begin(void *pointer) {
    Start start = *(Start *)pointer;
    free(pointer);
    start.run(start.argument);
    return 0;
}

bool fj_start_thread(Thread *thread, void *(*run)(void *), void *argument, size_t stack_bytes) {
    /* The thread may outlive a `FreeLibrary` of its code. */
    HMODULE own;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (LPCWSTR)(void *)begin, &own);
    Start *start = malloc(sizeof *start);
    if (!start) return false;
    *start = (Start){run, argument};
    *thread = (Thread)_beginthreadex(NULL, (unsigned)stack_bytes, begin, start,
                                     STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!*thread) free(start);
    return *thread != NULL;
}

void fj_join_thread(Thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

void fj_detach_thread(Thread thread) { CloseHandle(thread); }

uintptr_t fj_stack_floor(void) {
    ULONG_PTR low, high;
    GetCurrentThreadStackLimits(&low, &high);
    return low;
}

/* The system calls a slot's function as a thread ends, with what that thread has put in the slot. */
typedef struct {
    INIT_ONCE once;
    DWORD index;
} Slot;

static void fill_slot(Slot *slot, void (*call)(void *), void *argument) {
    BOOL is_first;
    if (InitOnceBeginInitialize(&slot->once, 0, &is_first, NULL) && is_first) {
        HMODULE own; /* which must now stay loaded */
        GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                           (LPCWSTR)(void *)call, &own);
        slot->index = FlsAlloc(call);
        InitOnceComplete(&slot->once, 0, NULL);
    }
    FlsSetValue(slot->index, argument);
}

void fj_at_thread_exit(void (*call)(void *), void *argument) {
    static Slot slot;
    fill_slot(&slot, call, argument);
}

static void stay_if_set(void *value) {
    while (value) Sleep(INFINITE);
}

void fj_call_or_stay(void (*call)(void *), void *argument) {
    static Slot slot;
    fill_slot(&slot, stay_if_set, &slot);
    call(argument);
    fill_slot(&slot, stay_if_set, NULL);
}

/* Cores */

int fj_core_count(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }
int fj_current_core(void) { return -1; }
void fj_leave_cores(const bool is_taken[FJ_MAX_CORES]) { (void)is_taken; }
void fj_run_on_cores(const bool is_allowed[FJ_MAX_CORES]) { (void)is_allowed; }

/* The process. It cannot fork, and its exit ends the other threads before anything else. */

void fj_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}

void fj_first_at_exit(void (*call)(void)) { (void)call; }
void fj_handle_interrupts(void (*handler)(Thread, const void *)) { (void)handler; }
void fj_interrupt(Thread thread) { (void)thread; }

/* Memory */

size_t fj_page_bytes(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

size_t fj_memory_bytes(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? status.ullTotalPhys : 0;
}

void *fj_map(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void fj_unmap(void *start, size_t bytes) {
    (void)bytes;
    VirtualFree(start, 0, MEM_RELEASE);
}

bool fj_could_map(size_t bytes) {
    void *start = fj_map(bytes);
    return start && VirtualFree(start, 0, MEM_RELEASE);
}

void *fj_aligned_malloc(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
void fj_aligned_free(void *start) { _aligned_free(start); }

/* Libraries */

void *fj_open_library(const char *path) {
    int length = MultiByteToWideChar(CP_UTF8, 0, path, -1, NULL, 0);
    if (!length) return NULL;
    wchar_t wide[length];
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
    return LoadLibraryExW(wide, NULL,
                          LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR);
}

void *fj_find_symbol(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

const char *fj_library_error(void) {
    static _Thread_local char text[32];
    snprintf(text, sizeof text, "Windows error %lu", GetLastError());
    return text;
}

const void *fj_library_at(const void *address) {
    HMODULE library;
    DWORD flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    return address && GetModuleHandleExW(flags, address, &library) ? library : NULL;
}

#endif
