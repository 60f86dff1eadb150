"""The commands. Each has one module, which serves both Python and the command line.

- The function with the module's name is `pkdsl.NAME`. Its signature is also the command line's: a
  parameter annotated with an `Option` is an option, and any other is an argument.
- `command` takes what was typed, calls that function, and returns the `Reply` to print. Its
  docstring is the text of `pkdsl NAME --help`.

That `--help` imports the module, so the code that does the work is imported inside the function.
"""

GROUPS = {
    "1. Data": {
        "examples": ("models.examples", "List the model library, or copy one of its models."),
        "import": ("models.import_nonmem", "Translate a NONMEM control stream and its data."),
        "check": ("models.check", "Show a model as it is understood, and check its data."),
    },
    "2. Search and fit": {
        "search": ("fits.search", "Build a model from data, or improve one."),
        "fit": ("fits.fit", "Estimate a model's parameters, and write a fit folder."),
        "distill": ("fits.distill", "Replace networks by formulas, and rank the refits."),
    },
    "3. Check": {
        "report": ("diagnostics.report", "Write a fit's report as one HTML page."),
        "vpc": ("diagnostics.vpc", "Draw a visual predictive check."),
        "compare": ("diagnostics.compare", "Set fits side by side."),
        "cv": ("diagnostics.cv", "Score fits on subjects that they have not seen."),
        "bootstrap": ("fits.bootstrap", "Intervals from refits to resampled subjects."),
        "profile": ("fits.profile", "Intervals from the profile likelihood."),
        "sir": ("fits.sir", "Intervals by sampling importance resampling."),
    },
    "4. Decide": {
        "derive": (
            "simulations.derive",
            "Half-lives, exposure and covariate effects, with intervals.",
        ),
        "dose": ("simulations.dose", "Find the regimen that is likeliest to meet a target."),
        "simulate": ("simulations.simulate", "Simulate a design or a dosing regimen."),
        "predict": ("simulations.predict", "Forecast new patients from their own samples."),
        "export": ("models.export", "Write a model for NONMEM, SciPy or PyTorch."),
    },
}
"""Under each heading of `pkdsl --help`, each command's module in this package, and its line."""

COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}
