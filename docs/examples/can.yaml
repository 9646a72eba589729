# extractors run can --config docs/examples/can.yaml -o out
source: docs/examples/pump.candump
dbc_by_bus:
  can0: docs/examples/pump.dbc
select_columns: [speed, state*]
