type: file
path: docs/examples/hotfire.csv
timezone: America/Denver
select_columns: [Thrust, Chamber pressure=Pc]
