"""Keys and values that the members exchange inside an open round, kept by the daemons.

Use it to pass small things such as addresses, with any backend and from any thread. Each round has keys of
its own, so a key can be used again, and no `get` sees the value of an earlier round.

A key has 1 to `KEY_MAX` bytes in UTF-8, and a value at most `VALUE_MAX`. A member can put `PUTS_MAX` keys in
one round, and wait for `GETS_MAX` at once. A call that breaks one of these bounds fails the round.
"""

from regroup._native import check, ffi, lib, to_c_string
from regroup.view import View, pointer_of

KEY_MAX: int = lib.REGROUP_KEY_MAX
VALUE_MAX: int = lib.REGROUP_VALUE_MAX
PUTS_MAX: int = lib.REGROUP_STORE_PUTS_MAX
GETS_MAX: int = lib.REGROUP_STORE_GETS_MAX


def put(view: View, key: str, value: bytes) -> None:
    """Gives a key its one value for this round. It does not wait.

    The key lasts at least until this member's round ends.

    Args:
        view: The view of the open round, and not a subgroup's.
        key: The name under which any member can get the value.
        value: The bytes, which may be empty.

    Raises:
        Interrupted: The round is over, or can no longer commit.
        Invalid: No round is open, a bound is broken, or this member has put another value under the key.
        Final: This member is out.
    """
    data = ffi.from_buffer(value)
    check(lib.regroup_store_put(pointer_of(view), to_c_string(key, "the key"), data, len(data)))


def get(view: View, key: str) -> bytes:
    """Waits until a member has put a key in this round.

    Args:
        view: The view of the open round, and not a subgroup's.
        key: The name that was given to `put`.

    Returns:
        The key's value.

    Raises:
        Interrupted: The round is over, or can no longer commit.
        Invalid: No round is open, or a bound is broken.
        Final: This member is out.
    """
    value = ffi.new("char[]", VALUE_MAX)
    size = ffi.new("size_t *")
    check(lib.regroup_store_get(pointer_of(view), to_c_string(key, "the key"), value, VALUE_MAX, size))
    return bytes(ffi.buffer(value, size[0]))
