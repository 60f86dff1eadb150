"""The commands. Each has one module, which serves both Python and the command line.

- The module's docstring is its line in `pkdsl --help`.
- The function with the module's name is `pkdsl.NAME`. Its signature is also the command line's: a
  parameter annotated with an `Option` is an option, and any other is an argument.
- `command` takes what was typed, calls that function, and returns the `Reply` to print. Its
  docstring is the text of `pkdsl NAME --help`.

`--help` imports all these modules, so each imports the code that does its work inside its function.
"""

COMMANDS = {
    "examples": "models.examples",
    "check": "models.check",
    "fit": "fits.fit",
    "report": "diagnostics.report",
    "vpc": "diagnostics.vpc",
    "compare": "diagnostics.compare",
    "simulate": "simulations.simulate",
    "predict": "simulations.predict",
    "distill": "fits.distill",
    "bootstrap": "fits.bootstrap",
    "sir": "fits.sir",
    "export": "models.export",
    "import": "models.import_nonmem",
}
"""Each command's module in this package, in the order of `--help`."""
