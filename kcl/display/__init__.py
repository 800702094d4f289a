"""What people see: terminal output, tables, heat maps and HTML pages."""
