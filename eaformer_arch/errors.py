"""The errors that commands report as a one-line message, without a traceback."""


class EAFormerError(Exception):
    """The base class of errors that a user can fix. The message states the cause."""


class InputError(EAFormerError, ValueError):
    """A file, option or argument cannot be used. The message names it."""


class WeightsError(InputError):
    """A weights file or training state is missing, corrupt, too large or for another network."""


class DivergenceError(EAFormerError):
    """The loss or gradient was non-finite for `train:max_bad_steps` consecutive steps."""


class WriteError(EAFormerError, OSError):
    """A file system write failed, as on a full disk. Takes `errno`, `strerror` and `filename`."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"
