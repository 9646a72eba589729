type: google-analytics
property_id: 123
token: ${SECRET}
dimensions: [date, country]
metrics: [sessions, totalRevenue]
start: 2024-05-01
end: 2024-06-01
