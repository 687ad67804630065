"""Builds the API reference from the docstrings, and fails if it lacks a public name: python docs/reference.py FOLDER"""

import html
import inspect
import re
import sys
from pathlib import Path

import pdoc.doc
import pdoc.render

import coresift as cs

SUBJECTS = ["graph", "io", "shards", "keyed", "select", "cluster", "recommend"]
HIDDEN = re.compile(r"_|set_\w+_request$|get_metadata_routing$")  # with scikit-learn's routing of metadata
MADE_BY_CALLS = {"Farness", "Graph", "Objective", "Ratings", "Selection", "SetFunction"}


def place(value):
    """Sort by subject, then by name."""
    subject = value.__module__.split(".")[1]
    return SUBJECTS.index(subject) if subject in SUBJECTS else len(SUBJECTS), value.__name__


def methods(cls):
    """Return the names of a class's public methods, inherited ones too, but for those of tuples and exceptions."""
    names = {name for base in cls.__mro__ if base.__module__ != "builtins" for name in vars(base)}
    return {name for name in names if not HIDDEN.match(name) and callable(getattr(cls, name, None))}


def is_shown(member, cls):
    if member.name == "__init__":
        return cls.__name__ not in MADE_BY_CALLS
    if member.kind == "function":
        return member.name in methods(cls)
    is_described = member.docstring and not member.docstring.startswith("Alias for field")
    return is_described and member.taken_from[0].startswith("coresift") and not HIDDEN.match(member.name)


def drop_annotations(function):
    """The docstrings give the types in words, where pdoc would expand each alias over several screens."""
    signature = function.signature
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    function.signature = signature.replace(parameters=parameters, return_annotation=signature.empty)


def render():
    # pdoc looks in the module's dictionary, where the lazy names are not.
    vars(cs).update({name: getattr(cs, name) for name in cs.__all__})
    cs.__all__.sort(key=lambda name: place(getattr(cs, name)))
    pdoc.render.configure(docformat="numpy", show_source=False, search=False, footer_text=f"coresift {cs.__version__}")
    package = pdoc.doc.Module(cs)
    for cls in package.classes:
        # pdoc hides what comes from a base class that has no page.
        cls.own_members = [member for member in cls.members.values() if is_shown(member, cls.obj)]
    for member in [*package.functions, *(member for cls in package.classes for member in cls.own_members)]:
        if member.kind == "function":
            drop_annotations(member)
    page = pdoc.render.html_module(package, {"coresift": package})
    # A parameter that needs no description would leave a colon, and gaps in its list.
    page = re.sub(r":\s*((</p>)?</li>)", r"\1", page)
    return page.replace("</head>", "<style>.pdoc li > p { margin: 0 }</style></head>", 1)


def missing(page):
    """Return the public names and methods that have no entry with a description."""
    names = list(cs.__all__)
    names += [f"{n}.{method}" for n in cs.__all__ if inspect.isclass(cls := getattr(cs, n)) for method in methods(cls)]
    described = re.findall(r'<a class="headerlink" href="#([^"]+)"></a>\s*<div class="docstring">', page)
    return sorted(set(names) - set(map(html.unescape, described)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    page, target = render(), Path(sys.argv[1], "index.html")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(page, encoding="utf-8")
    if names := missing(page):
        sys.exit(f"{target} lacks these, or their docstrings: {', '.join(names)}")
    print(f"{target} describes all {len(cs.__all__)} public names")
