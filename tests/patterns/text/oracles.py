"""Sequential implementations of the text patterns."""

import unicodedata
from collections import Counter
from itertools import groupby, permutations
from operator import itemgetter


def split_words(line):
    line = (line or "").lower()
    is_letter = [unicodedata.category(character)[0] in "LNM" for character in line]
    is_in_word = list(is_letter)
    for index in range(1, len(line) - 1):
        if line[index] in "'\u2019" and is_letter[index - 1] and is_letter[index + 1]:
            is_in_word[index] = True
    runs = groupby(zip(line, is_in_word, strict=True), key=itemgetter(1))
    return ["".join(character for character, _ in run) for is_word, run in runs if is_word]


def count_pairs(lines, window):
    return Counter(
        (word, neighbor)
        for line in lines
        for (index, word), (other_index, neighbor) in permutations(enumerate(split_words(line)), 2)
        if window is None or abs(index - other_index) <= window
    )


def compute_frequencies(lines, window):
    counts = count_pairs(lines, window)
    marginals = Counter()
    for (word, _), count in counts.items():
        marginals[word] += count
    return {pair: count / marginals[pair[0]] for pair, count in counts.items()}
