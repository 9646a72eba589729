source:
  type: database
  url: ${PLANT_URL}
  query: SELECT time, stand, psi FROM readings WHERE stand IN %(stands)s
  params:
    stands: [A, B]
  tag_columns: stand
  cursor_column: time
  state_url: readings-state.json
