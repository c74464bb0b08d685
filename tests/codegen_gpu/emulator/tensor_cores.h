// The inline PTX of `emitters/ptx_tensor.py`, run from its text. A part of driver.cpp.
//
// Whatever is asynchronous takes the worst course. A copy spoils its destination at once, and ends
// only when no thread can go on. A store reads its source when it is waited for. The results of a
// `wgmma` are tokens until they are waited for, and its operands must not change until then. The
// asynchronous units see the threads' own stores only after a proxy fence.
#include <algorithm>
#include <cmath>
#include <deque>
#include <string>

namespace {

constexpr uint32_t ARENA_START = 1024, ARENA_BYTES = 227 << 10, MEMBER_SHIFT = 24;
constexpr uint32_t FIRST_TOKEN = 0x7FA50000, TOKENS = 512;
using Word = uint64_t;
using Words = std::vector<Word>;

struct TensorMap {
    char *address;
    uint64_t strides[5];
    uint32_t shape[5];
    uint16_t box[5], steps[5], rank, size, swizzle, rounds;
};
static_assert(sizeof(TensorMap) <= 128);

struct Mbarrier {
    int arrivals, pending, bytes = 0, phase = 0;
};

// Threads that do one instruction together. The last to come does it for all.
struct Meeting {
    unsigned present = 0, round = 0;
    std::vector<Words> *operands[128];
};

struct Batch {
    std::vector<uint32_t> vectors;  // of the arena, that are being read
    std::vector<std::function<void()>> stores;
};

struct Member {
    alignas(1024) char memory[ARENA_BYTES], published[ARENA_BYTES];
    uint16_t readers[ARENA_BYTES / 16];
    std::map<uint32_t, Mbarrier> mbarriers;
    Meeting named[16];
} members[MAX_CLUSTER];

struct Thread {
    struct {
        uint32_t value, batch;
        bool is_used;
    } tokens[TOKENS];
    uint32_t next_token, commits, cluster_round;
    bool is_fenced;
    std::deque<Batch> products, stores;  // the last of each is open
} thread_states[MAX_THREADS];

Meeting warps[MAX_THREADS / 32], warpgroups[MAX_THREADS / 128], whole_cluster;
std::deque<std::function<void()>> copies;
uint32_t arena_bytes;

void reset_cluster() {
    for (unsigned k = 0; k < cluster && arena_bytes; k++) {
        memset(members[k].memory, 0xFF, arena_bytes), memset(members[k].published, 0xFF, arena_bytes);
        memset(members[k].readers, 0, sizeof members[k].readers);
        members[k].mbarriers.clear();
        std::fill_n(members[k].named, 16, Meeting());
    }
    for (unsigned k = 0; k < cluster * group_threads && arena_bytes; k++) {
        thread_states[k] = {};
        thread_states[k].products.resize(1), thread_states[k].stores.resize(1);
        warps[k / 32].present = warpgroups[k / 128].present = whole_cluster.present = 0;
    }
    copies.clear();
}

bool end_one_copy() {
    if (copies.empty()) return false;
    copies.front()(), copies.pop_front();
    return true;
}

bool is_drained() {
    auto is_done = [](Thread &t) { return t.stores.size() == 1 && t.stores[0].stores.empty(); };
    return !arena_bytes || std::all_of(thread_states, thread_states + cluster * group_threads, is_done);
}

unsigned own_member() { return current / group_threads; }

uint32_t offset_of(Word address, uint32_t bytes, uint32_t alignment) {
    uint32_t offset = (address & ((1 << MEMBER_SHIFT) - 1)) - ARENA_START;
    require(offset < arena_bytes && offset + bytes <= arena_bytes, "an address is outside the arena");
    require(offset % alignment == 0, "an address in the arena is misaligned");
    return offset;
}

uint32_t swizzled(uint32_t offset, uint32_t line_bytes) { return offset ^ (offset >> 7) % (line_bytes / 16) << 4; }

void meet(Meeting &meeting, unsigned count, const std::function<void()> &action, bool waits = true) {
    unsigned round = meeting.round;
    if (++meeting.present == count) {
        action();
        meeting.present = 0, meeting.round++;
    } else if (waits) {
        wait_until([&] { return meeting.round != round; });
    }
}

Mbarrier &mbarrier(unsigned member, Word address) {
    require(member < cluster, "there is no such group in the cluster");
    auto found = members[member].mbarriers.find(offset_of(address, 8, 8));
    require(found != members[member].mbarriers.end(), "an mbarrier is not initialised");
    return found->second;
}

void advance(Mbarrier &barrier, int arrivals, int bytes) {
    barrier.pending -= arrivals, barrier.bytes -= bytes;
    if (barrier.pending < 0) fault = "too many arrive at an mbarrier";
    if (!barrier.pending && !barrier.bytes) barrier.pending = barrier.arrivals, barrier.phase ^= 1;
}

void spoil(Member &member, uint32_t offset, uint32_t bytes) {
    for (uint32_t at = offset; at < offset + bytes; at += 16)
        require(!member.readers[at / 16], "a copy overwrites what is still being read");
    memset(member.memory + offset, 0xFF, bytes), memset(member.published + offset, 0xFF, bytes);
}

void retire(std::deque<Batch> &batches, size_t pending) {
    for (Member &member = members[own_member()]; batches.size() > pending + 1; batches.pop_front()) {
        for (auto &store : batches[0].stores) store();
        for (uint32_t vector : batches[0].vectors) member.readers[vector]--;
    }
}

// Visits each element of a box: its place in the arena, and in the array unless it is outside.
uint32_t walk_box(const TensorMap &map, const Words &corner, uint32_t start, const std::function<void(uint32_t, char *)> &visit) {
    uint32_t count = 1;
    for (int axis = 0; axis < map.rank; axis++) count *= map.box[axis];
    for (uint32_t number = 0; number < count && visit; number++) {
        char *element = map.address;
        for (uint32_t axis = 0, rest = number; axis < map.rank; rest /= map.box[axis++]) {
            int64_t index = int32_t(corner[axis + 1]) + int64_t(rest % map.box[axis]) * map.steps[axis];
            element = element && index >= 0 && index < map.shape[axis] ? element + index * map.strides[axis] : nullptr;
        }
        visit(swizzled(start + number * map.size, map.swizzle), element);
    }
    return count * map.size;
}

double decoded(const std::string &type, uint32_t bits) {
    auto narrow = [&](int exponent_bits, int fraction_bits, bool has_infinity) {
        int top = (1 << exponent_bits) - 1, ones = (1 << fraction_bits) - 1;
        int exponent = bits >> fraction_bits & top, fraction = bits & ones;
        double size = std::ldexp(fraction + (exponent ? ones + 1 : 0), std::max(exponent, 1) - top / 2 - fraction_bits);
        if (exponent == top && (has_infinity || fraction == ones)) size = fraction ? NAN : INFINITY;
        return bits >> (exponent_bits + fraction_bits) & 1 ? -size : size;
    };
    if (type == "tf32") return bits >>= 13, narrow(8, 10, true);
    if (type[1] == '8') return type[0] == 's' ? int(int8_t(bits)) : int(uint8_t(bits));
    if (type[0] == 'e') return type[1] == '4' ? narrow(4, 3, false) : narrow(5, 2, true);
    return type == "f16" ? narrow(5, 10, true) : narrow(8, 7, true);
}

float as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
uint32_t as_bits(float number) { return __builtin_bit_cast(uint32_t, number); }

uint32_t rounded(const std::string &type, uint32_t bits) {
    if (type == "f16x2") return __builtin_bit_cast(uint16_t, _Float16(as_float(bits)));
    return std::isnan(as_float(bits)) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// A matrix of up to 256 rows, or columns if it is the right operand, by the terms of one product.
struct Factor {
    std::string type;
    int terms, size = 32 / terms;
    std::vector<double> elements = std::vector<double>(256 * terms);

    // A thread holds 4 bytes of every 16 of a line.
    void take(Word bits, int line, int half, int lane) {
        for (int k = 0; k < 4 / size; k++)
            elements[line * terms + (16 * half + 4 * (lane % 4)) / size + k] = decoded(type, bits >> 8 * size * k);
    }

    void take_left(const Words &registers, int thread) {
        for (int k = 0; k < 4; k++) take(registers[k], thread / 32 * 16 + thread % 32 / 4 + 8 * (k % 2), k / 2, thread);
    }

    void read(Word descriptor, int lines, bool is_transposed, Batch &batch) {
        uint32_t start = (descriptor & 0x3FFF) * 16, leading = (descriptor >> 16 & 0x3FFF) * 16;
        uint32_t stride = (descriptor >> 32 & 0x3FFF) * 16, width = 256 >> (descriptor >> 62);
        require(width <= 128 && !(descriptor & 0x3FFFC000C000C000), "a descriptor has other bits set");
        Member &member = members[own_member()];
        for (int line = 0; line < lines; line++)
            for (int term = 0; term < terms; term++) {
                uint32_t across = is_transposed ? term : line, along = (is_transposed ? line : term) * size;
                uint32_t address = start + across / 8 * stride + across % 8 * width + along / width * leading + along % width;
                uint32_t offset = offset_of(swizzled(address, width), size, size), bits = 0;
                memcpy(&bits, member.published + offset, size);
                elements[line * terms + term] = decoded(type, bits);
                if (offset % 16 == 0) member.readers[offset / 16]++, batch.vectors.push_back(offset / 16);
            }
    }
};

// A thread's sum of this number, with its part of a product added.
uint32_t with_product(uint32_t sum, const Factor &left, const Factor &right, int thread, int number) {
    int row = thread / 32 * 16 + thread % 32 / 4 + 8 * (number / 2 % 2), terms = left.terms;
    int column = number / 4 * 8 + thread % 4 * 2 + number % 2;
    double total = 0;
    for (int k = 0; k < terms; k++) total += left.elements[row * terms + k] * right.elements[column * terms + k];
    return left.type[1] == '8' ? sum + uint32_t(int32_t(total)) : as_bits(float(as_float(sum) + total));
}

struct Instruction {
    std::string name;
    std::vector<std::string> parts;               // of its name
    std::vector<std::vector<std::string>> lists;  // of its operands. Most have one item.

    explicit Instruction(std::string text) {
        if (text[0] == '{') text = text.substr(text.find(": ") + 2);  // The loop around a wait.
        text = text.substr(0, text.find(';')) + " ";
        name = text.substr(0, text.find(' '));
        for (size_t at = 0, end; at < name.size(); at = end + 1)
            end = std::min(name.find('.', at), name.size()), parts.push_back(name.substr(at, end - at));
        int depth = 0;
        std::string item;
        for (char letter : text.substr(name.size())) {
            if (!strchr("{[]}, ", letter)) {
                item += letter;
                continue;
            }
            if (!item.empty() && !depth) lists.emplace_back();
            if (!item.empty()) lists.back().push_back(item), item.clear();
            if (strchr("{[", letter) && !depth++) lists.emplace_back();
            depth -= strchr("]}", letter) != nullptr;
        }
    }

    bool is(const char *start) const { return name.rfind(start, 0) == 0; }
    bool has(const char *part) const { return std::count(parts.begin(), parts.end(), part); }
};

void run_mbarrier(const Instruction &op, std::vector<Words> &x) {
    Word address = x[op.has("init") || op.has("expect_tx") || op.is("cp.") ? 0 : 1][0];
    require(address >> MEMBER_SHIFT == own_member() || op.has("shared::cluster"), "an mbarrier is another group's");
    if (op.has("init")) {
        members[own_member()].mbarriers[offset_of(address, 8, 8)] = {int(x[1][0]), int(x[1][0])};
        return;
    }
    require(fibers[(address >> MEMBER_SHIFT) * group_threads].state != DONE || address >> MEMBER_SHIFT == own_member(),
            "a group has ended before its cluster");
    Mbarrier &barrier = mbarrier(address >> MEMBER_SHIFT, address);
    if (op.is("cp.")) barrier.pending += !op.has("noinc"), copies.push_back([&barrier] { advance(barrier, 1, 0); });
    else if (op.has("arrive")) advance(barrier, 1, 0);
    else if (op.has("expect_tx")) barrier.bytes += x[1][0];
    else wait_until([&] { return barrier.phase != int(x[2][0]); });
}

void run_tensor_copy(const Instruction &op, std::vector<Words> &x) {
    bool is_load = !op.has("bulk_group");
    const Words corner = x[is_load];
    TensorMap map;
    memcpy(&map, (void *)corner[0], sizeof map);
    require(map.rank == corner.size() - 1 && map.rank == op.parts[4][0] - '0', "a tensor map is of another rank");
    require(int32_t(corner[1]) * map.size % 16 == 0, "a box starts within a vector");
    uint32_t bytes = walk_box(map, corner, 0, nullptr), start = offset_of(x[!is_load][0], bytes, 128);
    if (!is_load) {
        Member &member = members[own_member()];
        Batch &batch = thread_states[current].stores.back();
        for (uint32_t at = start; at < start + bytes; at += 16) member.readers[at / 16]++, batch.vectors.push_back(at / 16);
        batch.stores.push_back([=, &member] {
            walk_box(map, corner, start, [&](uint32_t at, char *to) { if (to) memcpy(to, member.published + at, map.size); });
        });
        return;
    }
    Word wanted = op.has("multicast::cluster") ? x[3][0] : 1 << own_member();
    for (unsigned number = 0; wanted >> number; number++) {
        if (!(wanted >> number & 1)) continue;
        Mbarrier &barrier = mbarrier(number, x[2][0]);
        Member &member = members[number];
        spoil(member, start, bytes);
        copies.push_back([=, &member, &barrier] {
            walk_box(map, corner, start, [&](uint32_t at, char *from) {
                uint32_t bits = 0;
                if (from) memcpy(&bits, from, map.size);
                if (map.rounds && std::isfinite(as_float(bits))) bits = (bits + 0x1000) & ~0x1FFF;
                memcpy(member.memory + at, &bits, map.size), memcpy(member.published + at, &bits, map.size);
            });
            advance(barrier, 0, bytes);
        });
    }
}

void run_warp_instruction(const Instruction &op, std::vector<Words> &x) {
    Meeting &warp = warps[current / 32];
    warp.operands[current % 32] = &x;
    meet(warp, 32, [&] {
        auto of = [&](int lane) -> std::vector<Words> & { return *warp.operands[lane]; };
        if (op.is("ldmatrix")) {
            auto element = [&](int matrix, int row, int column) {
                if (op.has("trans")) std::swap(row, column);
                return ((uint16_t *)(members[own_member()].memory + offset_of(of(8 * matrix + row)[1][0], 16, 16)))[column];
            };
            for (int lane = 0; lane < 32; lane++)
                for (int k = 0; k < 4; k++)
                    of(lane)[0][k] = element(k, lane / 4, lane % 4 * 2) | Word(element(k, lane / 4, lane % 4 * 2 + 1)) << 16;
            return;
        }
        int terms = atoi(op.parts[3].c_str() + strlen("m16n8k"));
        Factor left{op.parts[7], terms}, right{op.parts[8], terms};
        for (int lane = 0; lane < 32; lane++) {
            left.take_left(of(lane)[1], lane);
            for (int k = 0; k < 2; k++) right.take(of(lane)[2][k], lane / 4, k, lane);
        }
        for (int lane = 0; lane < 32; lane++)
            for (int k = 0; k < 4; k++) of(lane)[0][k] = with_product(of(lane)[3][k], left, right, lane, k);
    });
}

bool is_token(Thread &thread, Word bits) { return bits - FIRST_TOKEN < TOKENS && thread.tokens[bits - FIRST_TOKEN].is_used; }

void run_wgmma(const Instruction &op, std::vector<Words> &x) {
    unsigned first = current / 128 * 128;
    Meeting &warpgroup = warpgroups[current / 128];
    warpgroup.operands[current % 128] = &x;
    meet(warpgroup, 128, [&] {
        int columns, terms;
        sscanf(op.parts[4].c_str(), "m64n%dk%d", &columns, &terms);
        Factor left{op.parts[6], terms}, right{op.parts[7], terms};
        bool is_in_registers = x[1].size() == 4, may_transpose = terms == 16, adds = x[3][0];
        require(x[0].size() == size_t(columns / 2), "a product has the wrong number of sums");
        Batch &batch = thread_states[first].products.back();
        right.read(x[2][0], columns, may_transpose && x.back()[0], batch);
        if (!is_in_registers) left.read(x[1][0], 64, may_transpose && x[6][0], batch);
        for (int k = 0; k < 128; k++) {
            std::vector<Words> &own = *warpgroup.operands[k];
            require(own[2] == x[2] && (is_in_registers || own[1] == x[1]), "a warpgroup disagrees on a descriptor");
            if (is_in_registers) left.take_left(own[1], k);
        }
        for (int k = 0; k < 128; k++) {
            Thread &thread = thread_states[first + k];
            for (int number = 0; number < columns / 2; number++) {
                Word &sum = (*warpgroup.operands[k])[0][number];
                if (!adds || !is_token(thread, sum)) {
                    require(thread.is_fenced, "no fence comes between writing registers and a product");
                    for (unsigned tried = 0; thread.tokens[thread.next_token %= TOKENS].is_used; thread.next_token++)
                        require(tried++ < TOKENS, "products are never waited for");
                    thread.tokens[thread.next_token] = {adds ? uint32_t(sum) : 0, 0, true};
                    sum = FIRST_TOKEN + thread.next_token;
                }
                auto &token = thread.tokens[sum - FIRST_TOKEN];
                token = {with_product(token.value, left, right, k, number), thread.commits, true};
            }
        }
    });
}

void run(const Instruction &op, std::vector<Words> &x, Word *results, int result_count) {
    Thread &thread = thread_states[current];
    Member &member = members[own_member()];
    if (op.has("mbarrier")) {
        run_mbarrier(op, x);
    } else if (op.is("cp.async.bulk.tensor")) {
        run_tensor_copy(op, x);
    } else if (op.is("cp.async.bulk.commit_group")) {
        thread.stores.emplace_back();
    } else if (op.is("cp.async.bulk.wait_group")) {
        retire(thread.stores, x[0][0]);
    } else if (op.is("cp.async.cg")) {
        uint32_t offset = offset_of(x[0][0], 16, 16), size = x[3][0];
        char *to = member.memory + offset, *from = (char *)x[1][0];
        require(x[1][0] % 16 == 0 && size <= 16, "a copy is not of an aligned vector");
        spoil(member, offset, 16);
        copies.push_back([=] { memset(to, 0, 16), memcpy(to, from, size); });
    } else if (op.is("fence.proxy.async")) {
        for (uint32_t at = 0; at < arena_bytes; at += 1024) {
            if (!memcmp(member.published + at, member.memory + at, 1024)) continue;
            for (uint32_t k = at; k < at + 1024; k += 16)
                require(!member.readers[k / 16] || !memcmp(member.published + k, member.memory + k, 16),
                        "a store overwrites what is still being read");
            memcpy(member.published + at, member.memory + at, 1024);
        }
    } else if (op.is("bar.")) {
        require(x[0][0] > 0 && x[0][0] < 16, "there is no such named barrier");
        meet(member.named[x[0][0]], x[1][0], [] {}, op.has("sync"));
    } else if (op.is("barrier.cluster.arrive")) {
        thread.cluster_round = whole_cluster.round;
        meet(whole_cluster, cluster * group_threads, [] {}, false);
    } else if (op.is("barrier.cluster.wait")) {
        wait_until([&] { return whole_cluster.round != thread.cluster_round; });
    } else if (op.is("mapa")) {
        x[0][0] = (x[1][0] & ((1 << MEMBER_SHIFT) - 1)) | x[2][0] << MEMBER_SHIFT;
    } else if (op.is("setmaxnreg")) {
        meet(warpgroups[current / 128], 128, [] {});
    } else if (op.is("ldmatrix") || op.is("mma.")) {
        run_warp_instruction(op, x);
    } else if (op.is("wgmma.mma_async")) {
        run_wgmma(op, x);
    } else if (op.is("wgmma.fence")) {
        thread.is_fenced = true;
    } else if (op.is("wgmma.commit_group")) {
        thread.products.emplace_back(), thread.commits++, thread.is_fenced = false;
    } else if (op.is("wgmma.wait_group")) {
        retire(thread.products, x[0][0]);
        for (Word *sum = results; sum < results + result_count; sum++) {
            if (!is_token(thread, *sum)) continue;
            auto &token = thread.tokens[*sum - FIRST_TOKEN];
            if (token.batch + thread.products.size() <= thread.commits) *sum = token.value, token.is_used = false;
        }
    } else if (op.is("cvt.rn")) {
        x[0][0] = rounded(op.parts[2], x[1][0]) << 16 | rounded(op.parts[2], x[2][0]);
    } else if (op.is("div.")) {
        x[0][0] = as_bits(as_float(x[1][0]) / as_float(x[2][0]));
    } else if (op.is("max.f32")) {
        x[0][0] = as_bits(std::fmax(as_float(x[1][0]), as_float(x[2][0])));
    } else {
        require(op.is("ex2.approx.ftz"), "the instruction is unknown");
        float power = std::exp2(as_float(x[1][0]));
        x[0][0] = as_bits(power < 0x1p-126f ? 0 : power);
    }
}

}  // namespace

extern "C" {

char *emulated_arena() { return members[own_member()].memory; }
uint32_t emulated_arena_address() { return own_member() << MEMBER_SHIFT | ARENA_START; }

// `$k` in the text is `words[k]`, and the results come first.
void emulated_instruction(const char *text, const Instruction **parsed, Word *words, int result_count) {
    const Instruction &op = *(*parsed ? *parsed : *parsed = new Instruction(text));
    std::vector<Words> operands(op.lists.size());
    for (size_t k = 0; k < operands.size(); k++)
        for (const std::string &item : op.lists[k])
            operands[k].push_back(item[0] == '$' ? words[atoi(&item[1])] : atoi(&item[0]));
    run(op, operands, words, result_count);
    for (size_t k = 0; result_count && !operands.empty() && k < operands[0].size(); k++)
        if (op.lists[0][k][0] == '$') words[atoi(&op.lists[0][k][1])] = operands[0][k];
}

int cuTensorMapEncodeTiled(void *encoded, int type, uint32_t rank, char *address, const uint64_t *shape,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                           int swizzle, int, int fill) {
    std::map<int, int> sizes = {{0, 1}, {1, 2}, {2, 4}, {11, 4}};
    TensorMap map = {address};
    map.rank = rank, map.size = sizes[type], map.swizzle = 16 << swizzle, map.rounds = type == 11;
    bool is_valid = uintptr_t(encoded) % 64 == 0 && address && uintptr_t(address) % 16 == 0 && map.size;
    is_valid &= rank >= 1 && rank <= 5 && !interleave && !fill && swizzle >= 1 && swizzle <= 3;
    for (uint32_t k = 0; k < rank && is_valid; k++) {
        map.strides[k] = k ? strides[k - 1] : map.size, map.shape[k] = shape[k];
        is_valid = shape[k] && box[k] && box[k] <= 256 && steps[k] && steps[k] <= 8;
        is_valid &= k ? map.strides[k] % 16 == 0 && !(map.strides[k] >> 40) : box[k] * map.size == map.swizzle;
        if (is_valid) map.steps[k] = steps[k], map.box[k] = (box[k] + steps[k] - 1) / steps[k];
    }
    memcpy(encoded, &map, sizeof map);
    return is_valid ? 0 : INVALID_VALUE;
}
}
