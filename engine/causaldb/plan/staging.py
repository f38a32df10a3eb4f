"""An intervention -> its stages: what is known at each, and what part of that matters."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from causaldb.errors import ModelError
from causaldb.model.schema import ROW, Attribute
from causaldb.plan.class_graph import node
from causaldb.plan.covariates import has_no_window, sizes, with_dates
from causaldb.plan.history import Variable, boundary, is_lasting, unrolled
from causaldb.plan.intervention import Intervention, conditions
from causaldb.plan.plan import Covariate
from causaldb.plan.route import Route, is_to_one, lag, step_back
from causaldb.plan.sequence import Sequence, Setting, Stage
from causaldb.plan.sequential_doors import open_door, refuse_mediator_doors, unidentified


class _Turn(NamedTuple):
    step: int
    setting: int | None
    """Its place among the settings. None for a chance to leave."""
    known: set[str]
    needs: frozenset[str] = frozenset()
    is_mediated: bool = False


def sequence(asked: Intervention, checked: bool = True) -> Sequence:
    """If `checked`, raises NotIdentifiable for an open back door."""
    return _Staging(asked).sequence(checked)


class _Staging:
    """Nodes are those of the response's history."""

    def __init__(self, asked: Intervention) -> None:
        self.asked, self.settings, self.span = asked, asked.settings, asked.span
        model, routes, owner, classes = asked.model, asked.routes, asked.owner, asked.classes
        acting = {routes.split(variable.route)[0] for variable in asked.ancestry.names}
        acting |= {each.lag for each in asked.treatments}
        if asked.question.response.event:
            acting |= set(range(self.span))
        self.steps = sorted((step for step in acting if step <= self.span), reverse=True)
        treated = [Variable(asked.node(each.treatment), each.route) for each in self.settings]
        deciding = [
            [Variable(node(model, c, each.treatment.lag), each.route) for c in conditions(asked.question)]
            for each in self.settings
        ]
        chosen = [
            Variable(name, routes.stepped(owner, *routes.split(way))) for way, name in asked.conditioned
        ]
        # Anything that the rules name may tell who leaves.
        own = {a for name, a in classes.attributes.items() if a.owner == owner and name not in asked.hidden}
        beside = [
            Variable(name, step_back(owner, step))
            for step in self.steps[:-1] * asked.is_followed
            for each in sorted(own)
            if (name := node(model, each, step)) in classes.attributes
        ]
        seeds = [Variable(asked.y, ()), *treated, *(v for each in deciding for v in each), *chosen, *beside]
        history = unrolled(classes, routes, owner, seeds, asked.hidden)
        self.graph, self.variables, self.y = history.graph, history.variables, history.names[seeds[0]]
        self.step = {name: routes.split(variable.route)[0] for name, variable in self.variables.items()}
        self.treated = [history.names[each] for each in treated]
        self.deciding = [{history.names[each] for each in variables} for variables in deciding]
        self.chosen = {history.names[each] for each in chosen}
        self.recorded = set(self.variables) - {self.y}
        # What belongs to the item as a whole is known from the start, also of one that leaves.
        for name in self._unaffected(self.treated) if asked.is_followed else ():
            if is_lasting(model.schema, owner, self.variables[name].route):
                self.step[name] = self.span
        self.confounders = {name for each in self.treated for name in self.graph.parents(each)}
        self.mediators = set(self._mediators())
        self.acts_at_once = asked.y in classes.graph.descendants(
            asked.node(t) for t in asked.treatments if not t.lag
        )

    def sequence(self, checked: bool) -> Sequence:
        asked, graph, to_step = self.asked, self.graph, self.asked.routes.to_step
        known, usable = self._histories(checked)
        stages = self._stages(list(self._turns(known, usable)))
        inside = usable - self._since(usable, self.span + 1) | {self.y}
        before = self._since(
            usable & {name for each in inside for name in graph.parents(each)}, self.span + 1
        )
        # If all that decides the treatments and mediators is known, the rest of the past only adds precision.
        deciding = {name for each in (*self.treated, *self.mediators) for name in graph.parents(each)}
        if deciding <= usable and not asked.question.course:
            before &= deciding | self.chosen
        read = {each.route for stage in stages for each in stage.causes}
        past = [self.variables[name].route for name in sorted(before)]
        time = asked.model.schema.item_class(asked.owner).time
        late = self._covariates(self.chosen - self._since(self.chosen, self.span))
        earlier = [each.route for each in self.settings if each.treatment.lag and not asked.is_followed]
        return Sequence(
            tuple(stages),
            tuple(self.settings),
            self.span,
            asked.is_followed,
            tuple(dict.fromkeys(to_step(route) for route in past if route in read)),
            tuple(dict.fromkeys(map(to_step, earlier))),
            tuple(each for each in late if each.attribute and each.attribute.name != time),
            frozenset(
                setting
                for at, setting in enumerate(self.settings)
                if graph.ancestors(self.treated[at]).intersection(self.treated[:at])
            ),
            self.acts_at_once,
        )

    def _attribute(self, name: str) -> Attribute:
        return self.asked.classes.attributes[self.variables[name].name]

    def _since(self, names: Iterable[str], step: int) -> set[str]:
        """Those from this step back."""
        return {name for name in names if self.step[name] >= step}

    def _unaffected(self, treatments: Iterable[str]) -> set[str]:
        affected = self.asked.classes.graph.descendants(self.variables[name].name for name in treatments)
        return {name for name in self.recorded if self.variables[name].name not in affected}

    def _mediators(self) -> Iterator[str]:
        asked, reaching = self.asked, self.graph.ancestors(self.y) & self.recorded
        for mediator in asked.question.through:
            m, nodes = asked.node(mediator), asked.mediating(mediator)
            names = [name for name in reaching if self.variables[name].name in nodes]
            if not names or nodes.isdisjoint(asked.affected):
                cause, effect = (asked.node(asked.treatments[0]), m) if names else (m, asked.y)
                raise ModelError(
                    f"No rule or chain of rules leads from {cause} to {effect}, so the model says that nothing "
                    f"passes through {m}. To estimate what does, add a rule by which {cause} causes {effect}."
                )
            if asked.zero and any(has_no_window(asked.model, each) for each in self._covariates(names)):
                raise ModelError(
                    f"The rule for {asked.y} reads every row of {m}, and some may come after it. Keep that rule to "
                    f"rows that cannot, with a window such as WITHIN 30 DAYS AFTER {asked.zero.treatment.name}."
                )
            yield from names

    def _histories(self, checked: bool) -> tuple[list[set[str]], set[str]]:
        """What is known at each treatment, and all that is used. The fullest history that is valid is taken."""
        asked, graph = self.asked, self.graph
        allowed = []
        for at, (name, deciding) in enumerate(zip(self.treated, self.deciding, strict=True)):
            unaffected = self._unaffected(self.treated[at:])
            for late in deciding - unaffected:
                raise ModelError(
                    f"The condition {self._attribute(late).name} reads what the treatment affects at the same step, "
                    "so it is not known when the treatment is decided. Make it of what comes before."
                )
            in_time = self._since(self.recorded, self.settings[at].treatment.lag)
            allowed.append(unaffected & (in_time | graph.ancestors([name, *deciding])))
        longest = max((item.lag for rule in asked.model.rules for item in rule.pattern.items), default=0)
        recent = self.recorded - self._since(self.recorded, self.span + longest + 1) | self.chosen
        ancestral = graph.ancestors([self.y, *self.treated, *self.chosen]).union(*self.deciding)
        for usable in (recent, recent & ancestral, self.recorded & ancestral):
            known = [each & usable for each in allowed]
            door = open_door(graph, self.y, self.treated, self.deciding, known) if checked else None
            if door is None:
                return known, usable
        assert door is not None
        raise unidentified(asked.classes, asked.question, [*map(asked.node, asked.treatments)], asked.y, door)

    def _turns(self, known: list[set[str]], usable: set[str]) -> Iterator[_Turn]:
        """From the earliest: each setting, with a chance to leave before it and before each step that is read."""
        due = [_Turn(each.treatment.lag, at, known[at]) for at, each in enumerate(self.settings)]
        if self.mediators:
            step = min(self.step[name] for name in self.mediators)
            before = self._since(self._unaffected(self.treated) & usable, step) | known[0]
            lagged = {name: (self._attribute(name), lag(each.route)) for name, each in self.variables.items()}
            question, t = self.asked.question, self.treated[0]
            refuse_mediator_doors(self.graph, question, self.y, t, self.mediators, before, lagged)
            due.append(_Turn(step, 0, before | self.mediators, is_mediated=True))
        seen, latest = set[str](), self.span
        for step in self.steps:
            turns = [turn for turn in due if turn.step == step]
            if step and not turns and self.asked.is_followed:
                yield _Turn(step, None, seen | self._since(usable, step + 1))
            for turn in turns:
                name = self.treated[turn.setting or 0]
                if seen:
                    earlier = self._since(usable, step + 1) if latest > step else turn.known - self.mediators
                    needs = frozenset(self.mediators if turn.is_mediated else {name})
                    yield _Turn(step, None, seen | earlier, needs)
                yield turn
                seen, latest = seen | turn.known | {name}, step
            if step and turns and self.asked.question.response.event and self.acts_at_once:
                yield _Turn(step, None, seen, frozenset([self.y]))  # Lost before the step's end.
        is_there = latest == 0 or not self.asked.is_followed
        yield _Turn(0, None, seen | (usable if is_there else self._since(usable, 1)), frozenset([self.y]))

    def _stages(self, turns: list[_Turn]) -> list[Stage]:
        """From the last, each stage keeps what bears on the state of the next."""
        parents, stages, targets = self._lasting(), list[Stage](), {self.y}
        for place, turn in reversed(list(enumerate(turns))):
            if turn.setting is None:
                state, last = boundary(parents, targets, turn.known), turns[place - 1]
                # What was known before stands in for a value that goes missing along with the unit.
                state |= boundary(parents, targets, last.known | turn.known.intersection(self.treated))
                # Leaving may depend on anything, and most of all on the latest.
                causes = state | turn.known - self._since(turn.known, last.step + 1)
            else:
                name = self.treated[turn.setting]
                state = boundary(parents, targets, turn.known | {name}) - {name} | self.deciding[turn.setting]
                state |= self.mediators if turn.is_mediated else set()
                # A cause of the first treatment alone only thins the overlap.
                causes = state | turn.known.intersection(parents[name] if place else ())
            setting = None if turn.setting is None else self.settings[turn.setting]
            read = self._covariates(state), self._covariates(causes)
            stages.insert(0, Stage(turn.step, setting, *read, self._needs(turn.needs), turn.is_mediated))
            targets = state
        return stages

    def _needs(self, names: frozenset[str]) -> Setting | tuple[Covariate, ...]:
        for name, setting in zip(self.treated, self.settings, strict=True):
            if name in names:
                return setting
        schema, read = self.asked.model.schema, self._covariates(names - {self.y})
        return tuple(each for each in read if each.attribute and is_to_one(schema, each.route))

    def _lasting(self) -> dict[str, set[str]]:
        """Each node's parents, with its own earlier value: a column that never changes seldom has a rule to say so."""
        parents = {name: set(self.graph.parents(name)) for name in self.graph.nodes}
        series: dict[tuple[Attribute, Route], list[str]] = {}
        for name in sorted(self.variables, key=self.step.__getitem__):
            if self.step[name] in self.steps:
                rest = self.asked.routes.split(self.variables[name].route)[1]
                series.setdefault((self._attribute(name), rest), []).append(name)
        for later, earlier in (pair for names in series.values() for pair in pairwise(names)):
            if later not in self.treated:
                parents[later].add(earlier)
        return parents

    def _covariates(self, names: Iterable[str]) -> tuple[Covariate, ...]:
        asked, question = self.asked, self.asked.question
        # An expression in the question is read in place of the attribute that it stands for.
        written = {asked.node(each): each.attribute for each in (*asked.treatments, *question.through)}
        read = [
            Covariate(
                self.variables[name].route,
                written.get(self.variables[name].name, self._attribute(name)),
                "confounder" if name in self.confounders else "predictor",
            )
            for name in sorted(names)
            if not (question.response.event and self._attribute(name) == question.response)
        ]
        counts = sizes(asked.model.schema, (each.route for each in read))
        read = [each for each in read if each.attribute and each.attribute.name != ROW]
        return with_dates(asked.model, asked.zero, tuple(dict.fromkeys([*read, *counts])))
