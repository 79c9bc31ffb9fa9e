# frozen_string_literal: true

require_relative 'active_job_support'

class Retrying < ActiveJob::Base
  include Jobgate::Job
  jobgate unique: '{0}', unique_while_running: true
  rescue_from(Flaky) { retry_job }

  def perform(_project) = executions == 1 ? raise(Flaky) : Board.note(:ended, executions)
end

class BackingOff < ActiveJob::Base
  include Jobgate::Job
  jobgate limit: 5
  retry_on Flaky, wait: 0

  def perform(order)
    return Board.note(:ended, order) if Board.call('INCR', 'test:runs') > 1

    retry_job if order == 'retry first'
    Jobgate.lease.back_off(0)
    raise Flaky if order == 'back off first'
  end
end

class KeyedBackingOff < BackingOff
  jobgate key: ->(order) { order }
end

# Jobs that come again, by their own doing or their runner's, run once more: neither never nor twice.
class SecondRunTest < FleetTest
  def test_retry_job_is_no_duplicate_of_the_run_that_failed
    Retrying.perform_later('p')
    work
    refute_empty queued
    work
    assert_equal [2], Board[:ended]
  end

  def test_a_job_that_enqueues_itself_runs_again
    job_class(:Chained, unique: '{0}', unique_while_running: true)
    first = Chained.perform_async('p')
    stranger, own = work { [Thread.new { Chained.perform_async('p') }.value, Chained.perform_async('p')] }
    assert_equal first, stranger
    refute_equal first, own
    assert_equal(own, work { |job| job['jid'] })
  end

  def test_a_job_that_schedules_itself_runs_although_it_is_due_before_the_first_ends
    job_class(:Polling, unique: ->(name) { name }, unique_while_running: true)
    Polling.perform_async('p')
    work do
      later = Polling.perform_in(0.05, 'p')
      wait_until('it is due') { Jobgate.scope(Polling).end_hold || queued.any? }
      assert_equal later, Thread.new { work { |job| job['jid'] } }.value
    end
  end

  def test_an_interrupted_job_displaces_no_newer_one
    job_class(:Resumable, limit: 1, unique: '{0}', keep_newest: true)
    interrupted = Resumable.perform_async('p', 'old')
    newer = work { |job| Resumable.perform_async('p', 'new').tap { Sidekiq::Client.push(job) } }
    drain(Resumable)
    assert_equal [interrupted, newer].sort, Board[:ended].sort
  end

  def test_a_job_that_backs_off_and_is_retried_runs_once
    [BackingOff, KeyedBackingOff].product(['back off first', 'retry first']) do |klass, order|
      Board.call('DEL', 'test:runs', 'test:ended')
      klass.perform_later(order)
      drain(klass)
      assert_equal [order], Board[:ended], klass
    end
  end

  # That is how Sidekiq continues an IterableJob.
  def test_a_job_that_backs_off_and_is_pushed_again_runs_once
    id = Single.perform_async
    work do |job|
      Jobgate.lease.back_off(0)
      Sidekiq::Client.push(job)
    end
    drain(Single)
    assert_equal [id], Board[:ended]
  end

  def test_an_iterable_job_that_backs_off_goes_on_once_from_its_cursor
    skip 'IterableJob came with Sidekiq 7.3' unless defined?(Sidekiq::IterableJob)
    require 'sidekiq/job/interrupt_handler'
    Object.const_set(:Iterating, Class.new do
      include Sidekiq::IterableJob
      include Jobgate::Job
      jobgate limit: 5
      def build_enumerator(cursor:) = array_enumerator([1, 2, 3], cursor:)

      def each_iteration(number)
        return Board.note(:ended, number) unless number == 2 && Board.call('INCR', 'test:runs') == 1

        Jobgate.lease.back_off(0)
        throw :abort, false
      end
    end)
    Iterating.perform_async
    with_middleware(Sidekiq::Job::InterruptHandler) { drain(Iterating) }
    assert_equal [1, 2, 3], Board[:ended]
  end
end
