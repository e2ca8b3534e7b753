"""From the tables to the answer on page one."""
