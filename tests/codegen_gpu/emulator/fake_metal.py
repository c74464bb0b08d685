"""pyobjc's `Metal` module, as far as the launcher uses it, with the rules that Apple documents.

Commands run only when their buffer is waited for, so a read that comes too early sees junk.
"""

import contextlib
import ctypes
import re
import types

MAX_SLOTS, MAX_INLINE_BYTES = 31, 4096


class Buffer:
    def __init__(self, driver, address, length):
        self.driver, self.address, self.length = driver, address, length

    def __del__(self):
        self.driver.cuMemFree_v2(ctypes.c_uint64(self.address))

    def contents(self):
        def as_buffer(length):
            assert length <= self.length
            return memoryview((ctypes.c_char * length).from_address(self.address))

        return types.SimpleNamespace(as_buffer=as_buffer)


class Encoder:
    def __init__(self):
        self.slots, self.dispatches, self.is_open = {}, [], True

    def setComputePipelineState_(self, pipeline):
        self.pipeline = pipeline

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        assert index < MAX_SLOTS and 0 <= offset < buffer.length
        self.slots[index] = buffer, buffer.address + offset

    def setBytes_length_atIndex_(self, data, length, index):
        assert index < MAX_SLOTS and 0 < length == len(data) <= MAX_INLINE_BYTES
        copy = ctypes.create_string_buffer(data)
        self.slots[index] = copy, ctypes.addressof(copy)

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, threads):
        assert self.is_open and threads[0] <= self.pipeline.threads
        self.dispatches.append((self.pipeline, dict(self.slots), groups, threads))

    def endEncoding(self):
        self.is_open = False


class CommandBuffer:
    def __init__(self, driver, queue):
        self.driver, self.queue, self.encoder, self.status = driver, queue, None, 0

    def computeCommandEncoder(self):
        assert self.encoder is None
        self.encoder = Encoder()
        return self.encoder

    def commit(self):
        assert not self.encoder.is_open
        self.queue.append(self)

    def waitUntilCompleted(self):
        while self in self.queue:
            self.queue.pop(0).run()

    def run(self):
        for pipeline, slots, groups, threads in self.encoder.dispatches:
            addresses = [ctypes.c_void_p(slots[k][1]) for k in range(len(pipeline.is_pointer))]
            cells = [
                ctypes.addressof(address) if is_pointer else address.value
                for address, is_pointer in zip(addresses, pipeline.is_pointer, strict=True)
            ]
            listed = (ctypes.c_void_p * len(cells))(*cells)
            launch = self.driver.cuLaunchKernel
            self.status |= launch(pipeline.entry, *groups, *threads, 0, None, listed, None)

    def error(self):
        return (
            types.SimpleNamespace(localizedDescription=lambda: "it went wrong")
            if self.status
            else None
        )


class Library:
    def __init__(self, source, compile_text):
        heads = re.findall(r"threadgroup\((\d+)\)\]\]\nkernel void (\w+)\((.*?)\) \{", source, re.S)
        self.kernels = {
            name: (int(threads), ["*" in line for line in listed.split(",") if "[[buffer" in line])
            for threads, name, listed in heads
        }
        # A macro cannot tell the declaration of a shared array from a pointer's qualifier.
        text = re.sub(r"^    threadgroup ", "    static ", source, flags=re.M)
        counts = {name: len(slots) for name, (_, slots) in self.kernels.items()}
        self.code = ctypes.CDLL(compile_text(text, counts))

    def newFunctionWithName_(self, name):
        threads, is_pointer = self.kernels[name]
        return types.SimpleNamespace(
            entry=self.code[f"enter_{name}"],
            threads=threads,
            is_pointer=is_pointer,
            threadExecutionWidth=lambda: 32,
        )


class Options:
    fast_math = True

    @classmethod
    def new(cls):
        return cls()

    def setFastMathEnabled_(self, enabled):
        self.fast_math = enabled


class Device:
    def __init__(self, driver, compile_text):
        self.driver, self.compile_text = driver, compile_text

    def name(self):
        return "Emulator"

    def hasUnifiedMemory(self):
        return True

    def maxBufferLength(self):
        return 1 << 32

    def newCommandQueue(self):
        queue = []
        return types.SimpleNamespace(commandBuffer=lambda: CommandBuffer(self.driver, queue))

    def newBufferWithLength_options_(self, length, options):
        address = ctypes.c_uint64()
        failed = self.driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(length))
        return None if failed else Buffer(self.driver, address.value, length)

    def newLibraryWithSource_options_error_(self, source, options, error):
        assert error is None and not options.fast_math
        return Library(source, self.compile_text), None

    def newComputePipelineStateWithFunction_error_(self, function, error):
        return function, None


def modules(driver, compile_text):
    metal = types.SimpleNamespace(
        MTLCopyAllDevices=lambda: [Device(driver, compile_text)],
        MTLCompileOptions=Options,
        MTLResourceStorageModeShared=0,
        MTLSizeMake=lambda *sizes: sizes,
    )
    return {"Metal": metal, "objc": types.SimpleNamespace(autorelease_pool=contextlib.nullcontext)}
