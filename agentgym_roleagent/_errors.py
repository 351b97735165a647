"""Errors that stop a run and advise changing a setting, which `--resume` then accepts."""


class AdvisedError(Exception):
    def __init__(self, message: str, *may_change: str) -> None:
        super().__init__(message)
        self.may_change = may_change
        """The settings, by their dotted keys."""


class BadSettingError(AdvisedError, ValueError):
    """A limit is too low, or too high, for this env or model."""


class DivergedError(AdvisedError, FloatingPointError):
    """The logits or the gradients are no longer finite."""


class JudgeRefusedError(AdvisedError, ConnectionError):
    """The judge's server would refuse every request."""
