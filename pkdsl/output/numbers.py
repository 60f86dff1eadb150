"""Numbers as people read them."""


def plain(value: float, digits: int = 10) -> str:
    """To this many significant digits, and without an exponent from 0.0001 up to ten billion."""
    return f"{float(f'{value:.{digits}g}'):.10g}"
