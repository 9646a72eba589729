type: dynamodb
table_name: pump-readings
segments: 4
filter_expression: "#state = :state AND psi > :low"
expression_attribute_names: {"#state": state}
expression_attribute_values:
  ":state": running
  ":low": 14.50
tag_columns: [pump]
