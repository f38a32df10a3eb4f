"""The words for a course or a joint treatment."""

from causaldb.errors import plural
from causaldb.model.question import Course, Level, Treatment, spell_level
from causaldb.model.schema import Attribute
from causaldb.plan.plan import Plan


def is_several(plan: Plan) -> bool:
    return bool(plan.question.course or plan.question.joint)


def several_causes(plan: Plan) -> str:
    """As the subject of a sentence."""
    question, course = plan.question, plan.question.course
    if course and course.treated is not None and not question.joint:
        cause = f"{question.treatment.name} {_side(course.treated)}, against {_side(course.control)},"
    else:
        cause = " together with ".join(map(_change, question.treatments))
    return cause + (f" for {plural(course.steps, 'step')}" if course else "")


def several_sides(plan: Plan) -> list[str]:
    """The treated side and the control side."""
    course: Course | None = plan.question.course
    if course and course.treated is not None and not plan.question.joint:
        return [f"with {plan.treatment.name} {_side(each)}" for each in (course.treated, course.control)]
    return ["on the treated side", "on the control side"]


def _side(choice: Level | Attribute | None) -> str:
    if isinstance(choice, Attribute):
        return f"where {choice.name}"
    return f"at {spell_level(choice or 0)}"


def _change(treatment: Treatment) -> str:
    levels = " from {} to {}".format(*map(spell_level, treatment.levels)) if treatment.levels else ""
    return treatment.attribute.name + f"@-{treatment.lag}" * bool(treatment.lag) + levels
