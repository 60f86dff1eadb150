"""Reading a control stream: its records, its code and its data."""
