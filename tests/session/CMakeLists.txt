# The example checks each of its own steps.
add_test(NAME example-table COMMAND example-table)
