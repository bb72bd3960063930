"""What export raises when it is neither a module's own error nor an operator's."""

from serrate.compiler.trace import Origin


class ExportError(RuntimeError):
    """A module cannot be exported, an input breaks a plan's assumptions, or a file is no plan."""


def place(origin: Origin) -> str:
    return '"{}", line {}'.format(*origin)
