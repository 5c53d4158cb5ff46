"""The database: its tables, its migrations, and the key under which secrets rest."""
