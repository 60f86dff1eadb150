"""Drawing of plain arrays with matplotlib, for `plots` and for the figures of a fit folder."""
