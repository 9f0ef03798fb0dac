"""Encoding frames of states as Hadoop Streaming lines, and decoding them.

A line is a key in hexadecimal, a tab, and a payload in Base64. Equal keys have equal bytes, and no
key is a prefix of another, so sorting in any locale makes the lines of a key adjacent. The payload
is a MessagePack array of the job's label, the key's values and the encoded states, then a CRC-32.
"""

import binascii
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import msgpack
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.monoids import envelope
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.runners.hadoop_streaming.type_agreement import SplitTypes
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.grouping import Groups, get_group_keys
from monoidal.values.encoding import decode, encode, key_bytes
from monoidal.values.inferences import Inferences

#: The key of the line in which a mapper reports its types. All such lines reach one reducer.
REPORT_PREFIX = b"types\t"
#: The approximate size of the lines that are encoded or decoded at once.
CHUNK_BYTES = 4 << 20

_CRC_BYTES = 4
#: The CRC-32 of any message that is followed by its own CRC-32.
_CRC_RESIDUE = 0x2144DF1C
_MAX_CHUNK_GROWTH = 128


@dataclass(frozen=True)
class LineCodec:
    """Each line's label has `job_description` and the columns whose types a mapper inferred."""

    job_description: str
    table: StateTable

    def encode_report(self, types: SplitTypes, inferences: Inferences) -> bytes:
        report = envelope.dumps(self.job_description, [dict(types), dict(inferences)])
        return REPORT_PREFIX + binascii.b2a_base64(report)

    def decode_report(self, line: bytes) -> tuple[SplitTypes, Inferences]:
        _, (report,) = _split_lines([line])
        types, inferences = envelope.loads(self.job_description, report, list)
        return types, inferences

    def encode_lines(
        self, states: pl.DataFrame, inferred_columns: Iterable[str]
    ) -> Iterator[bytes]:
        label = envelope.dumps(self.job_description, sorted(inferred_columns))
        offset = 0
        # Chunks are sized by measurement: a sparse sketch is far larger as a line than in a frame.
        row_count = 1
        while offset < states.height:
            lines = self._encode_chunk(states.slice(offset, row_count), label)
            yield from lines
            offset += row_count
            rows_per_chunk = row_count * CHUNK_BYTES // sum(map(len, lines)) + 1
            row_count = min(_MAX_CHUNK_GROWTH * row_count, rows_per_chunk)

    def _encode_chunk(self, states: pl.DataFrame, label: bytes) -> list[bytes]:
        keys = self.table.get_keys(states)
        accumulators = self.table.plan.accumulators
        state_columns = map(encode_states, accumulators, self.table.get_states(states), strict=True)
        columns = list(map(to_values, [*keys, *state_columns]))
        packer = msgpack.Packer(default=_encode_extension, unicode_errors="surrogatepass")
        bodies = map(packer.pack, zip(repeat(label), *columns))
        is_normalized = all(key.dtype in (pl.String, pl.Int64) for key in keys)
        encode_key: Callable[[object], bytes] = encode if is_normalized else key_bytes
        key_tuples = zip(*columns[: len(keys)], strict=True) if keys else [()]
        return [
            binascii.hexlify(key)
            + b"\t"
            + binascii.b2a_base64(body + zlib.crc32(body).to_bytes(_CRC_BYTES, "little"))
            for key, body in zip(map(encode_key, key_tuples), bodies, strict=True)
        ]

    def merge_lines(self, lines: Sequence[bytes]) -> tuple[pl.DataFrame, set[str]]:
        """Return one state per run of equal keys, and the inferred columns of all `lines`."""
        hex_keys, payloads = _split_lines(lines)
        validate_state(set(map(zlib.crc32, payloads)) == {_CRC_RESIDUE}, "the right checksum")
        plan = self.table.plan
        key_count = self.table.key_count
        with envelope.wrap_decode_errors():
            rows = msgpack.unpackb(
                msgpack.Packer().pack_array_header(len(lines))
                + b"".join([payload[:-_CRC_BYTES] for payload in payloads]),
                use_list=False,
                ext_hook=lambda _, data: decode(data),
                unicode_errors="surrogatepass",
            )
            labels, *fields = zip(*rows, strict=True)
            inferred_columns: set[str] = set()
            for label in set(labels):
                inferred_columns.update(envelope.loads(self.job_description, label, list))
            columns = list(map(to_column, fields))
            states = list(map(decode_states, plan.accumulators, columns[key_count:], strict=True))
        run_ids = to_readonly_array(pl.Series(hex_keys, dtype=pl.Binary).rle_id().cast(pl.Int32))
        runs = Groups(run_ids, int(run_ids[-1]) + 1)
        keys = [get_group_keys(key, runs, runs.offsets[:-1]) for key in columns[:key_count]]
        merged_states = plan.merge_groups([states], runs)
        return self.table.build_state_frame(keys, merged_states), inferred_columns


def _encode_extension(value: object) -> msgpack.ExtType:
    return msgpack.ExtType(0, encode(value))


def _split_lines(lines: Sequence[bytes]) -> tuple[Sequence[bytes], list[bytes]]:
    """Return the hexadecimal keys and the decoded payloads."""
    keys, tabs, texts = zip(*[line.rstrip().partition(b"\t") for line in lines], strict=True)
    payloads: list[bytes] = []
    try:
        payloads += map(partial(binascii.a2b_base64, strict_mode=True), texts)
    except binascii.Error:  # `payloads` has one entry per line before the invalid one.
        raise _make_invalid_line_error(lines[len(payloads)]) from None
    if not all(tabs):
        raise _make_invalid_line_error(lines[tabs.index(b"")])
    return keys, payloads


def _make_invalid_line_error(line: bytes) -> MonoidalError:
    excerpt = line.rstrip()[:40].decode(errors="replace")
    return MonoidalError(f"expected the output of `monoidal stream map`; got {excerpt!r}")
