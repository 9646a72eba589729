type: mqtt
url: ${PLANT_BROKER}
topics: ["${PLANT}/+/psi"]
client_id: ${PLANT}
select_columns: [value=psi]
units: {psi: psi}
