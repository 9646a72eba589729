type: stripe
api_key: ${SECRET}
start: 2024-05-01
end: 2024-06-01
