"""Never issued, as every timeout is honoured. Programs name these in warning filters."""


class PyTritonWarning(UserWarning):
    pass


class NotSupportedTimeoutWarning(PyTritonWarning):
    pass
