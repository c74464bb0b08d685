// What both shims need: the fake driver's fibers, and a way to call a kernel on a list of cells.
// It includes nothing, since the standard headers would take longer to compile than the kernels.
extern "C" {
unsigned emulated_thread();
unsigned emulated_group();
void emulated_barrier(int);
void emulated_wave_barrier(int);
unsigned emulated_shuffle(int, unsigned value, int lane, int);
unsigned long emulated_ballot(int, int condition);
}

template <typename T> struct Plain { using type = T; };
template <typename T> struct Plain<T&> { using type = T; };
template <int...> struct Positions {};

template <typename... Parameters, int... K>
void call_with(void (*kernel)(Parameters...), void** cells, Positions<K...>) {
    kernel(*(typename Plain<Parameters>::type*)cells[K]...);
}

template <typename... Parameters> void call(void (*kernel)(Parameters...), void** cells) {
    call_with(kernel, cells, Positions<__integer_pack(int(sizeof...(Parameters)))...>());
}

template <typename T> T fetch_and_store(T* at, T value) {
    T old = *at;
    *at = value;
    return old;
}
