"""Which of a chapter's statements its sliders need, so that the site can skip the rest.

The rules read the code and do not run it, so they can miss a change made through another name.
A test therefore compares each slider on the site with the picture that the whole chapter stored.
"""

import ast
from collections import defaultdict
from symtable import SymbolTable, symtable


def calls(statement: ast.stmt, name: str) -> bool:
    called = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return any(ast.unparse(function).rpartition(".")[2] == name for function in called)


def names_read(scope: SymbolTable) -> set[str]:
    """The chapter's own names that a scope reads, in its functions and comprehensions too."""
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
    read = {name for name in own if scope.lookup(name).is_referenced()}
    return read.union(*map(names_read, scope.get_children()))


def names_altered(statement: ast.stmt) -> set[str]:
    """Names whose objects may change in place, as in `x[0] = 1`, `x += 1` or `x.append(1)`."""
    altered = set()
    for node in ast.walk(statement):
        match node:
            case (
                ast.Subscript(target, ctx=ast.Store())
                | ast.Attribute(target, ctx=ast.Store())
                | ast.AugAssign(target)
                | ast.Expr(ast.Call(ast.Attribute(target)))
            ):
                while isinstance(target, ast.Subscript | ast.Attribute):
                    target = target.value
                altered.add(ast.unparse(target))
    return altered


def slider_code(cells: list[str]) -> list[str]:
    """The statements that lead to the sliders, in order. A cell that imports is kept whole."""
    statements: list[str] = []
    kept: set[int] = set()
    needs: defaultdict[str, set[int]] = defaultdict(set)  # the statements behind a name's value
    reaches: defaultdict[str, set[str]] = defaultdict(set)  # the names behind calling or using it
    generators: set[str] = set()
    imported: set[str] = set()
    for cell in cells:
        body = ast.parse(cell).body
        imports = any(isinstance(statement, ast.Import | ast.ImportFrom) for statement in body)
        for statement in body:
            statements.append(ast.unparse(statement))
            scope = symtable(statements[-1], "chapter", "exec")
            imported |= {each.get_name() for each in scope.get_symbols() if each.is_imported()}
            bound = {each.get_name() for each in scope.get_symbols() if each.is_assigned()}
            altered = names_altered(statement) - imported
            # `x += 1` needs the old value, and a branch that is not taken leaves it.
            read = names_read(scope) | (bound if isinstance(statement, ast.If) else bound & altered)
            while further := set().union(*(reaches[name] for name in read)) - read:
                read |= further
            needed = {len(statements) - 1}.union(*(needs[name] for name in read))
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                # A body looks its names up when it is called, and only then draws random numbers.
                reaches[statement.name], needs[statement.name] = read, needed
                continue
            for name in bound | altered | (read & generators):
                needs[name] = needed
            if calls(statement, "default_rng"):
                generators |= bound
            if imports or calls(statement, "Slider"):
                kept |= needed
    return [statements[number] for number in sorted(kept)]
