"""The LLVM IR, beside the loop IR that it came from."""

from __future__ import annotations

from irlab.render.controls import Controls
from irlab.render.generated import beside_ir, is_traced, linked
from irlab.render.markup import Markup
from irlab.render.subject import Subject
from irlab.render.view import View


def picture(subject: Subject, controls: Controls) -> Markup:
    code = linked(subject, controls, VIEW.name, subject.inspection.llvm, "llvm")
    return beside_ir(subject, controls, code)


VIEW = View("LLVM IR", picture, applies=is_traced)
