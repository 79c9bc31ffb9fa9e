# frozen_string_literal: true

require_relative 'active_job_support'

class OrderedEvent < ActiveJob::Base
  include Jobgate::Job
  jobgate key: '{0}', ordered: true
  retry_on Flaky, wait: 0

  def perform(_key, number)
    Board.note(:started, number)
    raise Flaky if Board[:started] == [1]
  end
end

class OrderedByFunction < OrderedEvent
  jobgate key: ->(key, _) { key }
end

class Tripping < ActiveJob::Base
  include Jobgate::Job
  jobgate key: '{0}', breaker: { failures: 2, hold: 600 }
  retry_on(Flaky, wait: 0, attempts: 2) { Board.note(:ended, 'given up') }

  def perform(_key) = raise(Flaky)
end

# Jobs that fail under an ordered rule or a breaker.
class FailuresTest < FleetTest
  def test_sidekiq_does_not_retry_an_ordered_job_which_stays_first
    first, second = %w[fail fine].map { |what| Ordered.perform_async(what) }
    sidekiq
    wait_until('both end') { Board[:ended].size == 2 }
    assert_equal [[first, first, second], 0], [Board[:started], Board.call('ZCARD', 'retry')]
  end

  def test_any_exception_of_an_ordered_job_reaches_the_error_handlers
    seen = []
    SIDEKIQ.error_handlers << (handler = ->(error, *) { seen << error.class })
    Ordered.perform_async
    work { raise NotImplementedError }
    wait_for_counts Ordered, 1, 0, 0
    assert_equal [NotImplementedError], seen
  ensure
    SIDEKIQ.error_handlers.delete(handler)
    # When the hold ends, the job would be pushed to the queue of a later test.
    Jobgate.scope(Ordered).pause
  end

  def test_an_ordered_job_stays_first_through_a_hard_stop
    first, second = %w[hold fine].map { |what| Ordered.perform_async(what) }
    stopping = sidekiq(deadline: 1)
    wait_until('it starts') { Board[:started].any? }
    sidekiq
    stop(stopping, :TERM)
    Board.note(:go, true)
    wait_until('both end') { Board[:ended].size == 2 }
    assert_equal [first, first, second], Board[:started]
  end

  def test_an_ordered_job_whose_key_function_raises_in_the_consumer_stays_first
    down = false
    job_class(:Shaky, key: ->(*) { down ? raise(Flaky) : 'a' }, ordered: true)
    first, = Array.new(2) { Shaky.perform_async }
    down = true
    work
    down = false
    wait_for_counts Shaky, 2, 0, 0
    Jobgate.scope(Shaky).key('a').end_hold
    assert_equal first, fetch['jid']
  end

  def test_retry_on_leaves_an_ordered_job_to_the_gate
    [OrderedEvent, OrderedByFunction].each do |klass|
      Board.call('DEL', 'test:started')
      [1, 2].each { |number| klass.perform_later('a', number) }
      work
      wait_for_counts klass, 2, 0, 0
      assert_equal 0, Board.call('ZCARD', 'schedule')
      Jobgate.scope(klass).key('a').end_hold
      drain(klass)
      assert_equal [1, 1, 2], Board[:started]
    end
  end

  def test_what_retry_on_handles_counts_towards_a_breaker
    Tripping.perform_later('a')
    drain(Tripping)
    assert_equal ['given up'], Board[:ended]
    assert_equal 'breaker', Jobgate.scope(Tripping).key('a').status['source']
  end

  def test_a_breaker_counts_exceptions_and_reports_but_no_interruption
    job_class(:Fused, breaker: { failures: 2, hold: 600 }).perform_bulk([[]] * 5)
    assert_raises(Flaky) { work { raise Flaky } }
    wait_for_counts Fused, 0, 4, 0
    work { Jobgate.lease.report_failure }
    wait_for_counts Fused, 3, 0, 0
    assert Jobgate.scope(Fused).end_hold
    require 'sidekiq/job_retry'
    wait_until('three are interrupted') do
      work { raise Sidekiq::JobRetry::Skip } if queued.any?
      counts(Fused).sum.zero?
    rescue Sidekiq::JobRetry::Skip
      false
    end
    refute Jobgate.scope(Fused).end_hold
  end
end
