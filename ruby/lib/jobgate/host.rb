# frozen_string_literal: true

require 'io/wait'

module Jobgate
  # This process's gate, and the waiting for its calls. A forked child starts its own.
  class Host
    # After a failed connection, callers get the same error for this many seconds, and do not each wait.
    FAILURE_LASTS = 5

    @starting = Mutex.new

    class << self
      def existing
        host = @host
        host if host&.pid == Process.pid
      end

      def current = existing || @starting.synchronize { existing || (@host = new) }

      def control(action, name, **details)
        current.gate(name.to_s).control(action:, name: name.to_s, **details) unless Setup.testing?
      end
    end

    attr_reader :pid

    def initialize
      @pid = Process.pid
      @native = Native::Host.start
      @bells = []
      @connecting = Mutex.new
      @gates = ObjectSpace::WeakMap.new
      [Listener, Relay].each { |helper| helper.new(self, @native).start }
      at_exit { shutdown_at_exit if @pid == Process.pid }
    end

    # A gate that has this worker's rule. A gate's rules are fixed, so a class that is loaded late gets a
    # new gate, with every rule. The old one lasts as long as its running jobs refer to it.
    def gate(worker = nil)
      gate = @gate
      return gate if gate&.fits?(worker)

      @connecting.synchronize { @gate&.fits?(worker) ? @gate : replace(connect) }
    end

    # Says that this process runs jobs, and so a resume loop.
    def serve
      @serving = true
      gate.start_resuming
    end

    def quiet
      @quiet = true
      @gates.values.each(&:quiet) # rubocop:disable Style/HashEachMethods -- Another thread may add one.
    end

    def shutdown = @gates.values.each(&:shutdown) # rubocop:disable Style/HashEachMethods

    # Gives a call's result, or nil if it is silent for `patience` seconds. An interrupt cancels the call.
    def await(call, patience: nil)
      bell, socket = pair = @bells.pop || new_bell
      until call.poll(bell)
        return unless socket.wait_readable(patience)

        bell.clear
      end
      call.result
    ensure
      call.cancel
      @bells.push(pair) if pair
    end

    private

    def new_bell = Native::Bell.open.then { |bell| [bell, IO.for_fd(bell.fileno, autoclose: false)] }

    def connect
      raise Unavailable, @failure if @failure && now < @failed_at + FAILURE_LASTS

      begin
        Gate.new(self, @native)
      rescue Unavailable, OutcomeUnknown => e
        @failed_at = now
        Sidekiq.logger.warn("jobgate: cannot start: #{@failure = e.message}")
        raise Unavailable, @failure
      end
    end

    def replace(gate)
      @gates[gate] = gate
      gate.quiet if @quiet
      gate.start_resuming if @serving
      @gate&.stop_resuming
      @gate = gate
    end

    def shutdown_at_exit
      shutdown
    rescue Error => e
      Sidekiq.logger.warn("jobgate: a resume loop will finish what this process could not: #{e.message}")
    end

    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  end
end
