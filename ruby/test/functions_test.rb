# frozen_string_literal: true

require_relative 'active_job_support'
require 'active_support/current_attributes'

class Current < ActiveSupport::CurrentAttributes
  attribute :tenant
end

class SetsTenant
  def call(_instance, job, _queue, &)
    Current.set(tenant: job.delete('tenant'), &)
    Board.note(:succeeded, job['jid'])
  end
end

class Refuses
  def call(_instance, job, _queue) = job['args'] == ['raise'] ? raise(Flaky) : nil
end

class Tenanted < ActiveJob::Base
  include Jobgate::Job
  jobgate key: -> { Current.tenant }, key_limit: 0
  before_perform { Board.note(:callbacks, job_id) }

  def deserialize(data)
    super
    Current.tenant = data['tenant']
  end
end

class LooksUp < ActiveJob::Base
  include Jobgate::Job
  jobgate key: ->(*) { Board[:errors].last&.then { |name| raise Object.const_get(name) } || 'k' }, key_limit: 1
  retry_on Flaky, wait: 0
  discard_on(KeyError, ActiveJob::DeserializationError) { |_, error| Board.note(:discarded, error.class.name) }

  def perform(*) = Board.note(:ended, executions)
end

# What a function of the job sees in a consumer, and where its errors go.
class FunctionsTest < FleetTest
  def test_a_key_function_sees_what_middleware_sets_and_a_parked_job_is_as_it_came
    job_class(:PerTenant, key: -> { "tenant/#{Current.tenant}" }, key_limit: 1)
    first, parked, other = %w[a a b].map { |tenant| push_raw('PerTenant', tenant:) }
    with_middleware(SetsTenant) do
      work { 2.times { work } }
      assert_equal [[other], [other, first]], [Board[:ended], Board[:succeeded]]
      work { |job| Board.note(:resumed, [job['jid'], Current.tenant]) }
      assert_equal [[parked, 'a']], Board[:resumed]
    end
  end

  def test_a_key_function_sees_what_an_active_job_restores_and_a_parked_one_runs_no_callback
    wrapper = ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper.name
    %w[a b].each { |tenant| push_raw(wrapper, Tenanted.new.serialize.merge('tenant' => tenant)) }
    2.times { work }
    assert_equal([1, 1], %w[a b].map { |tenant| Jobgate.scope(Tenanted).key(tenant).status['parked'] })
    assert_empty Board[:callbacks]
  ensure
    Current.reset
  end

  def test_a_consumer_raises_what_the_key_function_raised
    push_raw('Tenant', nil, {})
    assert_raises(KeyError) { work { flunk 'it ran without a key' } }
    push_raw('Polite', nil)
    assert_match(/returned nil/, assert_raises(Jobgate::Error) { work { flunk 'it ran without a key' } }.message)
    assert_equal 0, Jobgate.status['set_aside']
  end

  def test_a_job_whose_key_fails_uses_no_retry_while_its_class_is_paused
    Jobgate.scope(Tenant).pause
    push_raw('Tenant', nil, {})
    work { flunk 'it ran while paused' }
    assert_equal [1, 0, 0], counts(Tenant)
    Jobgate.scope(Tenant).unpause
    assert_raises(KeyError) { work }
    wait_for_counts Tenant, 0, 0, 0
  end

  def test_retry_on_gets_a_key_functions_error_and_the_ready_job_frees_its_slot
    LooksUp.perform_later
    Board.note(:errors, 'Flaky')
    work
    assert_empty Board[:ended]
    Board.call('DEL', 'test:errors')
    drain(LooksUp)
    assert_equal [2], Board[:ended]
  end

  def test_discard_on_gets_a_key_functions_error_and_a_deleted_records
    2.times { LooksUp.perform_later }
    work(fetch.tap { |job| job['args'][0]['arguments'] = [{ '_aj_globalid' => 'gid://shop/Gone/1' }] })
    Board.note(:errors, 'KeyError')
    drain(LooksUp)
    assert_equal [%w[ActiveJob::DeserializationError KeyError], []], [Board[:discarded], Board[:ended]]
  end

  def test_a_void_copy_whose_key_fails_is_not_retried
    job_class(:Fragile, key: -> { Board[:errors].empty? ? 'k' : raise(Flaky) }, key_limit: 1)
    Fragile.perform_async
    copy = fetch
    Jobgate.scope(Fragile).pause
    wait_for_counts Fragile, 1, 0, 0
    Board.note(:errors, 'Flaky')
    assert_nil(work(copy) { flunk 'a void copy ran' })
    assert_equal [1, 0, 0], counts(Fragile)
  end

  def test_a_ready_job_that_other_middleware_stops_frees_its_slot
    %w[raise skip].each { |key| Polite.perform_async(key) }
    with_middleware(Refuses) do
      assert_raises(Flaky) { work }
      work
    end
    wait_for_counts Polite, 0, 0, 0
  end
end
