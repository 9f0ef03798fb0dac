"""The kernel that divides each key's rows into sessions."""

import numpy as np

from monoidal._internal.jit import Array, jit_kernel

u64 = np.uint64


@jit_kernel
def assign_sessions(
    order: Array, key_ids: Array, key_count: int, firsts: Array, lasts: Array, gap: int
) -> tuple[Array, Array, Array]:
    """Visit the rows in `order`, which sorts `firsts`, and extend each key's current session.

    Return the session id of each row, and for each session the rows with its first and last time.
    """
    session_ids = np.empty(len(order), np.int32)
    first_rows = np.empty(len(order), np.uint32)
    last_rows = np.empty(len(order), np.uint32)
    current_sessions = np.full(key_count, -1, np.int32)
    current_lasts = np.empty(key_count, np.int64)
    session_count = 0
    for row in order:
        key_id = key_ids[row]
        session_id = current_sessions[key_id]
        last = current_lasts[key_id]
        # The difference of two times may exceed int64.
        is_new = session_id < 0 or (firsts[row] > last and u64(firsts[row] - last) >= u64(gap))
        if is_new:
            session_id = session_count
            session_count += 1
            current_sessions[key_id] = session_id
            first_rows[session_id] = row
        if is_new or lasts[row] > last:
            current_lasts[key_id] = lasts[row]
            last_rows[session_id] = row
        session_ids[row] = session_id
    return session_ids, first_rows[:session_count], last_rows[:session_count]
