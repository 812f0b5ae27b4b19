"""Counting the operators that torch dispatches."""

from torch.utils._python_dispatch import TorchDispatchMode


class _OperatorCounter(TorchDispatchMode):
    call_count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.call_count += not (operator.is_view or operator.__name__.startswith("_unsafe_view"))
        return operator(*arguments, **(options or {}))


def count_operator_calls(function):
    """Return the number of operator calls that `function` makes, views aside."""
    with _OperatorCounter() as counter:
        function()
    return counter.call_count
