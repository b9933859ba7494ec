"""Binary containers of tables: Parquet, workbooks, MCAP and ZIP."""
