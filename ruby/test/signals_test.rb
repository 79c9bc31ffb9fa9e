# frozen_string_literal: true

require_relative 'active_job_support'

class TooMany < StandardError
  alias retry_after message
end

class Calls
  include Sidekiq::Job
  include Jobgate::Job
  jobgate key: '{0}', per: { host: { key: '{1|none}', limit: 5 } }
  back_off_on TooMany, wait: ->(error) { error.retry_after unless error.retry_after == 'never' }
  back_off_on IOError, wait: 600, per: :host
  back_off_on 'KeyError', wait: 600, worker: true

  def perform(_key, _host, error, message = '') = raise(Object.const_get(error), message)
end

class CallsActively < ActiveJob::Base
  include Jobgate::Job
  back_off_on TooMany, wait: 10.minutes
  retry_on StandardError

  def perform = raise(TooMany)
end

class ReportsErrors
  def call(*)
    yield
  rescue StandardError => e
    Board.note(:errors, e.class.name)
    raise
  end
end

# What tells the gate to slow down: declared back-offs, and health signals.
class SignalsTest < FleetTest
  def test_a_declared_exception_backs_off_its_key_and_no_middleware_sees_a_failure
    { 'a' => '600', 'b' => (Time.now + 600).httpdate }.each do |key, header|
      Calls.perform_async(key, 'h', 'TooMany', header)
      with_middleware(ReportsErrors) { work }
      assert_match(/backed off|back-off/, Jobgate.scope(Calls).key(key).why)
      assert_in_delta 600, hold(Jobgate.scope(Calls).key(key)), 60
    end
    assert_equal [[2, 0, 0], []], [counts(Calls), Board[:errors]]
  end

  def test_a_subclass_of_the_exception_backs_off_a_further_key_or_the_worker
    [%w[a h EOFError], %w[b other KeyError]].each { |args| Calls.perform_async(*args) && work }
    assert_equal([true, true, false], [Jobgate.scope(Calls).per(:host, 'h'), Jobgate.scope(Calls),
                                       Jobgate.scope(Calls).key('a')].map { |scope| !hold(scope).nil? })
  end

  def test_other_exceptions_and_those_with_no_wait_are_failures
    { %w[RuntimeError] => RuntimeError, %w[TooMany never] => TooMany,
      %w[TooMany soon] => Jobgate::InvalidSetting }.each do |raised, expected|
      Calls.perform_async('a', 'h', *raised)
      assert_raises(expected) { work }
    end
    wait_for_counts Calls, 0, 0, 0
  end

  def test_a_declared_back_off_comes_before_retry_on_but_not_outside_the_gate
    CallsActively.perform_later
    work
    assert_equal [[1, 0, 0], 0], [counts(CallsActively), Board.call('ZCARD', 'schedule')]
    CallsActively.perform_now
    assert_equal 1, Board.call('ZCARD', 'schedule')
  end

  def test_a_bad_declaration_raises_where_it_is_made
    { { back_off_on: { TooMany => '5' } } => /wait of back_off_on/, { back_off_on: TooMany } => /a wait for each/,
      { back_off_on: { TooMany => { wiat: 1 } } } => /not wiat/, { health: :healthy } => /health must be a function/,
      { health_every: 5 } => /needs health/ }.each do |settings, cause|
      assert_match cause, assert_raises(Jobgate::InvalidSetting) { job_class(:Bad, **settings) }.message
    end
  end

  def test_a_health_signal_lowers_the_limit_to_its_floor_and_raises_it_again
    Board.note(:health, 'failing')
    sidekiq(env: { 'TEST_HEALTH' => '1' })
    wait_until('the limit is at its floor') { Jobgate.scope('Backfill').status['limit'] == 2 }
    Board.note(:health, 'healthy')
    wait_until('the limit rises') { Jobgate.scope('Backfill').status['limit'] > 2 }
  end

  private

  def hold(scope) = scope.status.find { |field, _| field.start_with?('back_off_ends_in') }.last
end
