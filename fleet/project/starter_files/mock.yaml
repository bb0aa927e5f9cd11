# The mock model's replies, in order. The tools that it calls really run.
agents:
  support:
    - tool_calls:
        - name: lookup_order
          arguments: {order_id: "{{input}}"}
    - text: "Order {{last_result.id}} is {{last_result.status}}. {{last_result.detail}}"
