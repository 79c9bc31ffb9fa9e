-- Returns the MessagePack array [Redis's time, the answer].
return pack({ now, questions[request.question]() })
