"""The code that comes after the loop IR: LLVM IR, assembly, SPIR-V and MLIR."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from irlab.backends.cpu.inspection import CodeLine, LoopSummary
from irlab.driver.kernel import compile_lowering
from irlab.errors import Error
from irlab.render.controls import Controls, note, toolbar
from irlab.render.highlight import Language
from irlab.render.links import line_token
from irlab.render.listing import ir_listing, plain_listing, row, windowed
from irlab.render.markup import Markup, h, join
from irlab.render.subject import Subject
from irlab.render.view import View
from irlab.targets import TARGET_NAMES

_LOOP_IR = "loop IR"
_CONTINUED_COMMENT = re.compile(r"\s{8,}(#|//|;)")


def llvm(subject: Subject, controls: Controls) -> Markup:
    code = _linked(subject, controls, "LLVM IR", subject.inspection.llvm, "llvm")
    return _beside_ir(subject, controls, code) if controls.live else code


def assembly(subject: Subject, controls: Controls) -> Markup:
    """Beside the loop IR, or beside the assembly of the same schedule for another CPU."""
    beside, menu = controls.pick("beside", "Side by side with", [_LOOP_IR, *other_targets(subject)])
    if beside == _LOOP_IR:
        hot = subject.inspection.hot_loop
        code = _assembly_listing(subject, controls, "Assembly")
        panes = _beside_ir(subject, controls, code, hot.ir_lines) if controls.live else code
        return join(toolbar(hot_loop_summary(hot), menu), panes)
    try:
        other = _target_pane(subject.retargeted(beside), controls, is_main=False)
    except Error as error:
        other = h("div", note(str(error)))
    return join(toolbar(menu), h("div.panes", _target_pane(subject, controls), other))


def other_targets(subject: Subject) -> list[str]:
    return [name for name in TARGET_NAMES if name not in (str(subject.lowering.target), "spirv")]


def spirv(subject: Subject, controls: Controls) -> Markup:
    if "spirv" not in subject.details:
        subject.details["spirv"] = compile_lowering(subject.lowering).asm
    return plain_listing("SPIR-V", subject.details["spirv"], "ssa", controls)


def hot_loop_summary(loop: LoopSummary) -> Markup:
    width = f"{loop.widest_bits}-bit {loop.widest_register}" if loop.widest_bits else "no"
    figures = {
        "vector": loop.vector_instructions,
        "scalar": loop.scalar_instructions,
        "vectors": width,
        "spill" if loop.spills == 1 else "spills": loop.spills,
    }
    title = h("span.muted", "▌Hot loop" if loop.is_loop else "▌No loop; in all")
    return h(
        "span.hot-loop", title, (h("span", h("b", x), f" {unit}") for unit, x in figures.items())
    )


def _target_pane(subject: Subject, controls: Controls, is_main: bool = True) -> Markup:
    target = str(subject.lowering.target)
    head = h("div.pane-title", h("b", target), hot_loop_summary(subject.inspection.hot_loop))
    return h("div", head, _assembly_listing(subject, controls, f"Assembly for {target}", is_main))


def _assembly_listing(
    subject: Subject, controls: Controls, label: str, is_main: bool = True
) -> Markup:
    code, hot = subject.inspection.assembly, subject.inspection.hot_loop.positions
    return _linked(subject, controls, label, code, "gas", set(hot), is_main)


def _linked(
    subject: Subject,
    controls: Controls,
    label: str,
    code: Sequence[CodeLine],
    language: Language,
    hot: Collection[int] = (),
    is_main: bool = True,
) -> Markup:
    """Each line is linked to its statement. Another target's lines are not those on this page."""
    stage = subject.last_stage
    lines = enumerate(subject.lines(stage), 1)
    causes = {n: subject.links.causes(line.stmt) for n, line in lines if line.stmt}
    shown = [n for n, line in enumerate(code) if not _CONTINUED_COMMENT.match(line.text)]
    innermost = subject.inspection.hot_loop.ir_lines[-1:]
    places = (
        at
        for at, n in enumerate(shown, 1)
        if n in hot or (not hot and code[n].ir_line in innermost)
    )
    focus = next(places, 1)

    def draw(number: int) -> object:
        position = shown[number - 1]
        text, source = _compact(code[position].text), code[position].ir_line
        same = line_token(stage if is_main else label, source) if source else ""
        mark = "hot" if position in hot else ""
        anchor = h("span", data_focus=label) if number == focus else None
        return anchor, row(number, text, language, mark, same, causes.get(source, ""))

    return windowed(label, len(shown), draw, controls, focus)


def _compact(line: str) -> str:
    """LLVM aligns comments far to the right, out of sight in half a cell."""
    line = re.sub(r"(?<=\S)\s{2,}(?=#|//|;)", "  ", line)
    return re.sub(r"^\t(\S+)\s*", lambda match: f"  {match[1]:<8} ", line).expandtabs(1)


def _beside_ir(
    subject: Subject, controls: Controls, code: Markup, hot: Sequence[int] = ()
) -> Markup:
    marks = dict.fromkeys(hot, "hot")
    return h("div.panes", ir_listing(subject, subject.last_stage, controls, marks, indent=2), code)


LLVM = View("LLVM IR", llvm, applies=lambda subject: not subject.lowering.target.is_gpu)
ASSEMBLY = View("Assembly", assembly, applies=LLVM.applies)
SPIRV = View("SPIR-V", spirv, applies=lambda subject: subject.lowering.target.is_gpu)
