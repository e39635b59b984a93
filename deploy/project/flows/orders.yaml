consumers:
  order:
    topic: orders
    steps:
      - publish: {topic: accepted-orders, json: {id: "{{ json.id }}"}}
