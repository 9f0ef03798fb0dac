"""Kernels that find the words of a text and count their neighbors."""

import numpy as np

from monoidal._internal.jit import Array, jit_kernel

u64 = np.uint64  # An unsigned index needs no check for negative values.
_APOSTROPHE = 0x27
_TYPOGRAPHIC_APOSTROPHE = 0x2019
# The columns of a token array.
_LINE, _WORD, _WEIGHT = range(3)


@jit_kernel
def find_words(
    text: Array, line_offsets: Array, is_word_character: Array
) -> tuple[Array, Array, Array]:
    """Return the words' concatenated bytes, offsets and line indices, far faster than a regex.

    `text` is UTF-8, and `is_word_character` has a flag for every code point.
    """
    byte_count = line_offsets[-1] - line_offsets[0]
    max_words = (byte_count + len(line_offsets)) // 2 + 1
    output = np.empty(byte_count + 1, np.uint8)
    word_offsets = np.empty(max_words + 1, np.int64)
    word_lines = np.empty(max_words, np.uint32)
    word_offsets[0] = 0
    word_count = 0
    size = 0
    # The output between `confirmed_size` and `size` is an apostrophe that no letter follows yet.
    confirmed_size = 0
    for line in range(len(line_offsets) - 1):
        position = line_offsets[line]
        stop = line_offsets[line + 1]
        while position <= stop:  # A virtual NUL at `stop` ends the last word.
            code_point = int(text[u64(position)]) if position < stop else 0
            if code_point < 0x80 and is_word_character[u64(code_point)]:
                output[u64(size)] = code_point
                size += 1
                confirmed_size = size
                position += 1
                continue
            width = 1
            if code_point >= 0x80:
                width = 2 + (code_point >= 0xE0) + (code_point >= 0xF0)
                code_point &= 0x7F >> width
                for index in range(position + 1, position + width):
                    code_point = code_point << 6 | text[u64(index)] & 0x3F
            is_in_word = confirmed_size > word_offsets[u64(word_count)]
            follows_letter = is_in_word and size == confirmed_size
            is_apostrophe = code_point in (_APOSTROPHE, _TYPOGRAPHIC_APOSTROPHE)
            if is_word_character[u64(code_point)] or (is_apostrophe and follows_letter):
                for index in range(position, position + width):
                    output[u64(size)] = text[u64(index)]
                    size += 1
                if not is_apostrophe:
                    confirmed_size = size
            elif is_in_word:
                word_lines[u64(word_count)] = line
                word_count += 1
                size = confirmed_size
                word_offsets[u64(word_count)] = size
            position += width
    return output[:size], word_offsets[: word_count + 1], word_lines[:word_count]


@jit_kernel
def count_neighbors(
    tokens: Array,
    token_indices: Array,
    word_offsets: Array,
    radius: int,
    start_word: int,
    target_size: int,
) -> tuple[Array, Array, Array, Array, int]:
    """Build the stripes from `start_word` on, until they have `target_size` entries.

    The tokens of word `w` are `token_indices[word_offsets[w]:word_offsets[w + 1]]`. One word at a
    time is counted in a dense array, so no pair is materialized or hashed.

    Return the stripes' words, offsets, neighbors and counts, and the next `start_word`.
    """
    word_count = len(word_offsets) - 1
    dense_counts = np.zeros(word_count, np.int64)
    stripe_words = np.empty(word_count, np.uint32)
    offsets = np.zeros(word_count + 1, np.int64)
    neighbors = np.empty(target_size + word_count + 1, np.uint32)
    counts = np.empty(target_size + word_count, np.int64)
    stripe_count = 0
    size = 0
    word = start_word
    while word < word_count and size < target_size:
        for center in token_indices[word_offsets[word] : word_offsets[word + 1]]:
            line = tokens[center, _LINE]
            weight = np.int64(tokens[center, _WEIGHT])
            start = np.int64(center)
            while start > max(0, center - radius) and tokens[u64(start - 1), _LINE] == line:
                start -= 1
            for index in range(start, min(len(tokens), center + radius + 1)):
                if tokens[u64(index), _LINE] != line:
                    break
                neighbor = np.uint32(tokens[u64(index), _WORD])
                pair_count = weight * (tokens[u64(index), _WEIGHT] - (index == center))
                # Append a new neighbor without a branch.
                neighbors[u64(size)] = neighbor
                size += (dense_counts[neighbor] == 0) & (pair_count > 0)
                dense_counts[neighbor] += pair_count
        for entry in range(offsets[stripe_count], size):
            counts[entry] = dense_counts[neighbors[entry]]
            dense_counts[neighbors[entry]] = 0
        if size > offsets[stripe_count]:
            stripe_words[stripe_count] = word
            stripe_count += 1
            offsets[stripe_count] = size
        word += 1
    return (
        stripe_words[:stripe_count],
        offsets[: stripe_count + 1],
        neighbors[:size],
        counts[:size].copy(),
        word,
    )
