# frozen_string_literal: true

module Jobgate
  # Sends the gate's commands to Sidekiq's Redis on Sidekiq's own connections, whatever those need to connect.
  class Relay
    # Each group's pushes go in turn, so this many groups can push at once.
    THREADS = 4

    # No such key exists.
    PROBE = 'jobgate-probe'

    def initialize(host, native)
      @host = host
      @native = native
    end

    def start = THREADS.times { Background.repeat { relay(@host.await(@native.next_errand)) } }

    private

    def relay(errand)
      return unless errand.awaited?

      Sidekiq.redis do |redis|
        # A push cannot be repeated, but this write can. So it is the one that finds a connection closed, or
        # its server demoted, and has Sidekiq connect again.
        redis.expire(PROBE, 1)
        run(errand, redis) if errand.awaited?
      end
    rescue *Rule::FAULTS => e
      errand.failed(describe(e), false)
    end

    def run(errand, redis)
      commands = errand.commands
      errand.answer(JSON.generate(SidekiqRedis.send_once(redis, commands)))
    rescue *Rule::FAULTS => e
      # Redis goes on with a pipeline after it has refused one command, and a script that ends in ERR has run in part.
      refused = SidekiqRedis.refusal?(e) && commands.one? && !e.message.start_with?('ERR')
      errand.failed(describe(e), !refused)
    end

    # The message of another error, as from a function that fetches the password, may quote a secret.
    def describe(error)
      known = error.class.name&.start_with?('Redis', 'ConnectionPool', 'OpenSSL', 'Errno')
      "Sidekiq's Redis: #{error.class}#{": #{error.message.dup.force_encoding(Encoding::UTF_8).scrub}" if known}"
    end
  end
end
