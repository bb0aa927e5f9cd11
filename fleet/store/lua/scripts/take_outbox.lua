-- Takes the items of a topic that are due.

return call.answer({ now_ms = clock.ms }, outbox.take(request.topic, request.most, request.lease_ms))
