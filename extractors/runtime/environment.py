"""The variables that a run was started with."""

from collections.abc import Mapping
from dataclasses import dataclass, field

HOSTED_MARK = "EXTRACTORS_HOSTED"
"""Set in an image that `extractors register` has marked as the platform's."""


@dataclass(frozen=True)
class Environment:
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What `${NAME}` may be filled from."""
    hosted: bool = False

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Environment":
        if variables.get(HOSTED_MARK) or any(name.startswith("_NOMINAL_") for name in variables):
            return cls(
                hosted=True
            )  # the job comes from whoever may upload, and these may be the platform's credentials
        return cls(variables.ambient if isinstance(variables, CommandVariables) else variables)


class CommandVariables(dict[str, str]):
    """A command's options as the variables of a run. The process's own environment only fills `${NAME}`."""

    def __init__(self, options: Mapping[str, str], ambient: Mapping[str, str]) -> None:
        super().__init__(options)
        self.ambient = ambient
