# frozen_string_literal: true

require 'io/wait'

module Jobgate
  # This process's gate, and the waiting for its calls. A forked child starts its own.
  class Host
    # After a failed connection, callers get the same error for this many seconds, and do not each wait.
    FAILURE_LASTS = 5

    # Ruby calls these for every way of forking.
    module Forks
      def _fork = super.tap { |pid| Host.forget if pid.zero? }
      def daemon(...) = super.tap { Host.forget }
    end
    Process.singleton_class.prepend(Forks)

    @starting = Mutex.new

    class << self
      attr_reader :existing

      def current = @existing || @starting.synchronize { @existing ||= new }

      # A child has none of the threads behind its parent's gate.
      def forget
        Native.note_process
        @existing = nil
      end
    end

    def initialize
      Native.note_process
      @native = Native::Host.start
      @bells = []
      @connecting = Mutex.new
      @gates = ObjectSpace::WeakMap.new
      [Listener, Relay].each { |helper| helper.new(self, @native).start }
      at_exit { shutdown_at_exit if equal?(Host.existing) }
    end

    # A gate that has the rules of these names. A class that is loaded late, or reloaded, has the gate reload its rules.
    # New settings get a new gate, and the old one lasts as long as its running jobs refer to it.
    def gate(names = [])
      gate = @gate
      return gate if gate&.fits?(names)

      @connecting.synchronize do
        unless_failing { @gate&.current? ? @gate.reload : replace(Gate.new(self, @native)) } unless @gate&.fits?(names)
        @gate
      end
    end

    # Says that this process runs jobs, and so a resume loop.
    def serve
      @serving = true
      gate.start_resuming
    end

    def quiet
      @quiet = true
      gates.each(&:quiet)
    end

    # Ends the gate for good, because its Redis is about to go.
    def disconnect
      @connecting.synchronize do
        @serving = false
        @gates[@gate] = nil if @gate
        @gate&.shutdown
      ensure
        @gate&.close
        @gate = nil
      end
    end

    def shutdown = gates.each(&:shutdown)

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

    def gates = @gates.values.compact

    def new_bell = Native::Bell.open.then { |bell| [bell, IO.for_fd(bell.fileno, autoclose: false)] }

    def unless_failing
      raise Unavailable, @failure if @failure && now < @failed_at + FAILURE_LASTS

      begin
        yield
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
