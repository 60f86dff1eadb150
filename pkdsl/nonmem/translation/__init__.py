"""The steps that turn what a control stream says into a `.pkm` model."""
