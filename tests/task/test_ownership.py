"""Only the task turns logits into probabilities or answers."""

import ast
from pathlib import Path

import tailmean

SOURCE = Path(tailmean.__file__).parent
OF_THE_TASK = {"argmax", "softmax", "log_softmax", "Softmax", "LogSoftmax"}
BELOW_ANY_ANSWER = ("_task", "_nets", "_features", "_dataset")
NOT_ON_LOGITS = {
    "_training/objectives.py": {"GroupDro"},  # The domains' weights.
    "_scoring/mixing.py": {"fit_weights"},  # The families' weights.
    "_scoring/asking.py": {"next_round"},  # The image that gains most.
    "_scoring/drift.py": {"_run_length"},  # The first distance at which images are unlike.
    "_scoring/diagnostics.py": {"operating_point"},  # The first place at which something holds.
}


def users(text):
    """The names of a module's top-level statements that use any of the task's operations."""
    found = set()
    for statement in ast.parse(text).body:
        for node in ast.walk(statement):
            names = {getattr(node, field, None) for field in ("attr", "id", "name")}
            if names & OF_THE_TASK:
                found.add(getattr(statement, "name", "the module"))
    return found


def test_a_method_a_function_and_an_import_are_all_found():
    text = "from a import softmax as s\ndef f(x): x.argmax(1)\ndef g(): log_softmax\nh = 'argmax'"
    assert users(text) == {"the module", "f", "g"}


def test_nothing_else_calls_argmax_or_softmax_on_logits():
    found = {}
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        if not name.startswith(BELOW_ANY_ANSWER) and (own := users(path.read_text("utf-8"))):
            found[name] = own
    assert found == NOT_ON_LOGITS
