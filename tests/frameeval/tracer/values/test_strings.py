"""Strings and bytes are data in a loop, and one graph serves them all."""

import random
from operator import eq, ge, gt, le, lt, ne

import numpy as np
import pytest

import framejit
from tests.comparison import assert_same
from tests.support import ANY, assert_matches_numpy

ALPHABETS = ["ACGT", "ab 1,Z9\0", "aß\xffé 7", "aЖ€٣ ", "a\U0001f600\ud800b"]
DNA = "".join(random.Random(1).choices("ACGT", k=300))


def outcome(function, *args):
    try:
        return function(*args)
    except (IndexError, TypeError, ValueError) as error:
        return type(error), str(error)


def alignment(read, reference):
    score = np.zeros((len(read) + 1, len(reference) + 1), np.int64)
    for i in range(1, len(read) + 1):
        for j, letter in enumerate(reference, 1):
            gain = 2 if read[i - 1] == letter else -1
            score[i, j] = max(0, score[i - 1, j - 1] + gain, score[i - 1, j] - 2)
    return score.max()


def edit_distance(first, second):
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        above, row = row, [i] + [0] * len(second)
        for j, b in enumerate(second, 1):
            row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a != b))
    return row[-1]


def runs(first, second):
    longest, length, previous = 0, 0, ""
    for letter in reversed(first):
        length = length + 1 if letter == previous else 1
        longest, previous = max(longest, length), letter
    return longest, previous


def windows(first, second):
    found = 0
    for k in range(-3, len(first) + 3):
        found += (first[k : k + 2] == second[:2]) + 10 * (first[k:] < second)
        found += 100 * len(first[:k][1:-1]) + sum(a != b for a, b in zip(first[k:], second))  # noqa: B905
    return found, first[1:-1], first[::-2]


def letters(first, second):
    total = 0
    for letter in first:
        total = (total * 31 + ord(letter) + (letter in "aeiouACG") + (letter in second)) % 1009
        total += letter.isdigit() + 2 * letter.isupper() + (letter.upper() == "A") + (letter > "Z")
        total += int(letter) if letter.isdecimal() else 0
    return total


def made_in_the_graph(first, second):
    text, digits = "", 0
    for k in range(len(first)):
        text += first[k] + "xyz"[k % 3] + chr(97 + k)
        digits += sum(int(digit) for digit in str(k * k * 977)) + text.count("x")
    kept = "".join([letter for letter in text if letter != "y"])
    return text, digits, kept, len(kept), text[-3:] == second[:3], kept.startswith(second[:1])


PROGRAMS = [alignment, edit_distance, runs, windows, letters, made_in_the_graph]


@pytest.mark.parametrize("program", PROGRAMS)
def test_one_graph_serves_strings_of_any_length(program):
    assert_matches_numpy(program, DNA[:20], DNA[5:14])
    framejit.reset()
    compiled = framejit.compile(program, fullgraph=True)
    for length in (9, 0, 1, 2, 30, 100):
        pair = DNA[:length], DNA[length : 2 * length + 5]
        assert_same(program(*pair), compiled(*pair))
    assert framejit.stats().graphs == 1


@pytest.mark.parametrize("alphabet", ALPHABETS, ids=ascii)
@pytest.mark.parametrize("program", PROGRAMS)
def test_random_strings(program, alphabet):
    framejit.reset()
    picks, compiled = random.Random(ascii(alphabet)), framejit.compile(program)
    for length in (12, *picks.choices(range(25), k=25)):
        pair = ["".join(picks.choices(alphabet, k=k)) for k in (length, picks.randint(4, 9))]
        pair = [text + max(alphabet) * bool(text) for text in pair]  # which fixes its width
        assert_same(outcome(program, *pair), outcome(compiled, *pair), ascii(pair))
    assert framejit.stats().graphs


@pytest.mark.parametrize("encode", [str, str.encode])
def test_random_subscripts_and_comparisons(encode):
    def run(text, other, bounds):
        found = []
        for start, stop, index in bounds:
            part = text[start:stop]
            compared = [compare(part, other[:index]) for compare in (eq, ne, lt, le, gt, ge)]
            found.append((part, len(part), bool(part), part in other, *compared, text[index]))
        return found

    picks = np.random.default_rng(1)
    bounds = picks.integers([-12, -12, -9], [12, 12, 9], (400, 3))
    bounds[:4, :2] = [[-(2**63), 2**63 - 1], [2**63 - 1, -(2**63)], [-(2**63), 3], [3, 2**63 - 1]]
    assert_matches_numpy(run, encode("abaabbaba"), encode("aabab"), bounds)
    bounds[-1, 2] = 9
    assert_matches_numpy(run, encode("abaabbaba"), encode("aabab"), bounds, graphs=ANY, breaks=ANY)


def test_a_string_that_grows_long_is_left_to_cpython():
    def run(text):
        kept = ""
        for letter in text:
            kept += letter
        return kept

    assert_matches_numpy(run, DNA * 30, graphs=ANY)
    assert framejit.stats().side_exits


def test_a_list_is_joined_as_it_is_then():
    def run(text):
        kept, total = [], 0
        for letter in text:
            kept.append(letter)
        before = "".join(kept)
        for letter in text:
            kept.append(letter)
            total += len("".join(kept))
        kept.clear()
        return before, total, "".join(kept)

    assert_matches_numpy(run, DNA)


def test_an_array_of_bytes_is_looked_up_in_a_constant():
    def run(data):
        return sum(byte in b"AGH" for byte in data)

    assert_matches_numpy(run, np.frombuffer(DNA.encode(), np.uint8))


@pytest.mark.parametrize("text", [DNA, DNA + "€"], ids=len)
def test_letters_and_slices_as_keys(text):
    def run(text, pairs):
        counts, seen = {}, set()
        for k, letter in enumerate(text):
            counts[text[k : k + 2]] = counts.get(text[k : k + 2], 0) + 1
            seen.add(letter)
        return counts, seen, "".join([pairs.get(letter, "?") for letter in reversed(text)])

    assert_matches_numpy(run, text, dict(zip("ACGT", "TGCA", strict=True)))


def common(first, second, i, j):
    if i == len(first) or j == len(second):
        return 0
    if first[i] == second[j]:
        return 1 + common(first, second, i + 1, j + 1)
    return max(common(first, second, i + 1, j), common(first, second, i, j + 1))


def is_palindrome(text):
    return len(text) < 2 or (text[0] == text[-1] and is_palindrome(text[1:-1]))


def test_recursion():
    assert_matches_numpy(common, DNA[:8], DNA[8:15], 0, 0)
    assert_matches_numpy(is_palindrome, DNA[:99] + DNA[:99][::-1], graphs=ANY, breaks=ANY)


def test_bytes():
    def run(data):
        total = 1
        for k, byte in enumerate(data):
            total = (total * 3 + byte + data[-k] + (byte in b"AG")) % 65521
            total += data[k : k + 2] == b"CG"
        return total, data[5:9]

    assert_matches_numpy(run, DNA.encode() + b"\xff")


@pytest.mark.parametrize("code", [-1, 0x110000])
def test_chr_out_of_range(code):
    def run(codes):
        return [chr(code) for code in codes]

    assert_matches_numpy(run, np.array([*range(40), code]), graphs=ANY)


def test_a_short_string_is_a_constant_where_it_has_to_be():
    def run(axes, x):
        scales = {"w": 1.0, "x": 2.0, "y": 3.0, "z": 4.0}
        return sum(x * scales[axis] for axis in axes), x.reshape((1,) * len(axes) + (3,))

    assert_matches_numpy(run, "wxyzzy", np.arange(3.0))


def test_an_option_is_still_pinned():
    def run(x, method):
        return np.sin(x) if method and method.lower().startswith("sin") else object()

    assert "object" not in str(framejit.capture(run, np.ones(3), "Sine wave").graph)
    assert_matches_numpy(run, np.zeros(3), "Sine wave")


def test_a_string_that_is_whole_on_one_path_and_a_slice_on_another():
    def run(word, text, data):
        for k in data:
            if k > 4:
                word = (word + text[::2])[-3:]
            word = (word + word)[1:4]
        return word

    assert_matches_numpy(run, "seed", DNA, np.array([1, 7, 2, 2, 9, 0] * 3))
