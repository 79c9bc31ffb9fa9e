# frozen_string_literal: true

require 'socket'
require 'timeout'
require 'tmpdir'

module Jobgate
  module Testing
    # A fleet of one thread. Its state and its queues are in a Redis of its own, so it touches no other job.
    class Fleet
      class << self
        attr_reader :current

        def open(&test)
          raise Error, 'with_jobgate cannot be nested, or used by two threads at once' if @current

          begin
            Dir.mktmpdir('jobgate') { |folder| (@current = new(folder)).run(test) }
          ensure
            @current = nil
          end
        end
      end

      def initialize(folder)
        @folder = folder
        @socket = File.join(folder, 'redis.sock')
        @url = "unix://#{@socket}"
      end

      def run(test)
        with_redis do
          with_gate { defined?(Sidekiq::Testing) ? Sidekiq::Testing.disable! { test.call } : test.call }
        end
      end

      def drain(wait)
        ran = 0
        while (job = next_job(wait))
          instance = Object.const_get(job['class']).new.tap { |it| it.jid = job['jid'] }
          chain.invoke(instance, job, job['queue']) { instance.perform(*job['args']).tap { ran += 1 } }
        end
        ran
      end

      private

      def with_redis
        pid = spawn('redis-server', '--port', '0', '--unixsocket', @socket, '--dir', @folder, '--save', '',
                    out: File::NULL)
        Timeout.timeout(20, Unavailable, 'redis-server did not start') { sleep(0.005) until listening? }
        @pool = Sidekiq::RedisConnection.create(url: @url, size: 2)
        yield
      ensure
        stop_redis(pid) if pid
      end

      # The gate's thread makes its last calls by itself, and would warn of a Redis that had gone.
      def stop_redis(pid)
        @pool&.shutdown(&:close)
        200.times { others_connected? ? sleep(0.005) : break } if listening?
      ensure
        Process.kill(:KILL, pid)
        Process.wait(pid)
      end

      def others_connected?
        UNIXSocket.open(@socket) do |redis|
          redis.write("INFO clients\r\nQUIT\r\n")
          redis.read[/^connected_clients:(\d+)/, 1].to_i > 1
        end
      end

      def listening?
        UNIXSocket.open(@socket) { true }
      rescue Errno::ENOENT, Errno::ECONNREFUSED
        false
      end

      def with_gate(&block)
        usual = Setup.config
        Setup.redis_pool = @pool
        Jobgate.configure { |gate| point_here(gate) }
        Host.current.serve
        Sidekiq::Client.via(@pool) { block.call }
      ensure
        Setup.redis_pool = nil
        Setup.install(usual)
        Host.current.disconnect
      end

      def point_here(config)
        config.url = config.queue_url = @url
        config.flipper_url = config.wait_for_replicas = nil
      end

      # The gate's layer, and the middleware that the application has given Sidekiq::Testing.
      def chain
        Sidekiq::Middleware::Chain.new.tap do |chain|
          chain.entries.concat(Sidekiq::Testing.server_middleware.entries) if defined?(Sidekiq::Testing)
          chain.prepend(Server)
        end
      end

      def next_job(wait)
        deadline = Process.clock_gettime(Process::CLOCK_MONOTONIC) + wait
        until (job = fetch)
          busy = Jobgate.status['groups'].select { |group| group.values_at('parked', 'ready', 'running').sum.positive? }
          return if busy.empty?
          raise Error, why(busy) if Process.clock_gettime(Process::CLOCK_MONOTONIC) > deadline

          sleep(0.005)
        end
        job
      end

      # As in Sidekiq's own `drain`, a scheduled job does not wait for its time.
      def fetch
        json = @pool.with do |redis|
          queued = redis.call('SMEMBERS', 'queues').sort.lazy.filter_map { redis.call('RPOP', "queue:#{_1}") }.first
          queued || redis.call('ZPOPMIN', 'schedule').flatten.first
        end
        json && Sidekiq.load_json(json)
      end

      def why(groups) = "jobs are left: #{groups.map { |group| Jobgate.scope(group['name']).why }.join(' ')}"
    end
  end
end
