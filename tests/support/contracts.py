"""An import-linter contract against any circle of files. Its own miss one through an ``__init__``."""

import graphlib

from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    def check(self, graph, verbose):
        imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" is imported by ".join(check.metadata["circle"]))
