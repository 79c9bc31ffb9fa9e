# frozen_string_literal: true

require_relative 'support'

class RulesTest < FleetTest
  def test_each_key_has_the_limit_that_its_function_gives_until_a_refresh
    { a: 1, b: 2 }.each do |id, cap|
      Board.note("cap:#{id}", cap)
      4.times { Tenant.perform_async(nil, { 'id' => id.to_s }) }
    end
    wait_for_counts Tenant, 5, 3, 0
    Board.note('cap:a', 3)
    Jobgate.scope('Tenant').key('tenant/a').refresh(3)
    assert_equal [3, 1], Jobgate.scope('Tenant').key('tenant/a').status.values_at('ready', 'parked')
  end

  def test_a_failed_key_function_hands_the_job_back
    error = assert_raises(Jobgate::KeyFailed) { Tenant.perform_async(nil, 'secret') }
    assert_instance_of NoMethodError, error.cause
    assert_match(/NoMethodError at .*jobs.rb/, error.message)
    refute_includes error.message, 'secret'
    assert_empty queued
  end

  def test_a_key_must_be_text_or_a_number
    job_class(:Keyed, key: ->(key) { key == 'bytes' ? "\xff" : key })
    assert_match(/returned nil/, assert_raises(Jobgate::KeyFailed) { Keyed.perform_async(nil) }.message)
    assert_match(/UTF-8/, assert_raises(Jobgate::KeyFailed) { Keyed.perform_async('bytes') }.message)
    Keyed.perform_async(7)
    assert_equal 1, Jobgate.scope(Keyed).key(7).status['ready']
  end

  def test_a_failed_limit_function_parks_the_job_until_the_resume_loop_has_an_answer
    id = Tenant.perform_async(nil, { 'id' => 'late' })
    wait_until('a warning') { LOG.string.match?(/function failed.*TypeError at .*jobs.rb/) }
    assert_equal [1, 0, 0], counts(Tenant)
    Board.note('cap:late', 1)
    sidekiq
    wait_until('the job runs') { Board[:ended] == [id] }
  end

  def test_the_error_handlers_hear_of_a_failed_limit_function_without_its_message
    heard = []
    SIDEKIQ.error_handlers << (handler = ->(error, _context, _config = nil) { heard << error.message })
    job_class(:Broken, limit: ->(secret) { raise KeyError, secret }).perform_async('hunter2')
    message = wait_until('a report') { heard.grep(/Broken/).first }
    assert_match(/\Athe limit function of Broken failed: KeyError at /, message)
    refute_includes message, 'hunter2'
  ensure
    SIDEKIQ.error_handlers.delete(handler)
  end

  def test_a_limit_function_that_hangs_holds_up_no_other_key
    answer = Queue.new
    job_class(:Hanging, key: ->(key) { key }, key_limit: ->(key) { key == 'slow' ? answer.pop : :unlimited })
    %w[slow quick].each { |key| Hanging.perform_async(key) }
    wait_for_counts Hanging, 1, 1, 0
    answer << 1
    wait_for_counts Hanging, 0, 2, 0
  end

  def test_a_class_that_is_loaded_late_is_limited_and_a_running_job_keeps_its_slot
    2.times { Single.perform_async }
    work do
      job_class(:Late, limit: 1)
      2.times { Late.perform_async }
      assert_equal [[1, 0, 1], [1, 1, 0]], [counts(Single), counts(Late)]
      refute_predicate Jobgate.lease, :lost?
    end
    wait_for_counts Single, 0, 1, 0
  end

  def test_classes_share_a_group
    Jobgate.configure { |gate| gate.group('shop', key_limit: 1) }
    Single.perform_async
    %i[Charge Refund].each { |name| job_class(name, group: 'shop', key: 'account/{0}').perform_async(9) }
    assert_equal [1, 1, 0], counts('shop')
  end

  def test_a_file_gives_rules_and_a_class_adds_functions
    job_class(:Filed, limit: ->(cap) { cap })
    use_rules(<<~TOML)
      [workers.Plain]
      key = "{0.tenant}"
      key_limit = 1

      [workers.Filed]
      max_backlog = 1
      functions = ["limit_with"]
    TOML
    %w[a a b].each { |tenant| Plain.perform_async({ 'tenant' => tenant }) }
    assert_equal [1, 2, 0], counts(Plain)
    Filed.perform_async(1)
    wait_for_counts Filed, 0, 1, 0
    assert_raises(Jobgate::BacklogFull) { 2.times { Filed.perform_async(1) } }
  end

  def test_a_bad_rule_raises_where_it_is_declared
    { { limt: 1 } => /unknown field `limt`/, { limit: -2 } => /is not a limit/, { rate: 'fast' } => /rate/,
      { window: -> { 1 } } => /window cannot be a function/, { max_wait: -1 } => /max_wait/ }.each do |settings, cause|
      assert_match cause, assert_raises(Jobgate::InvalidSetting) { job_class(:Bad, **settings) }.message
    end
  end

  def test_bad_settings_and_controls_name_their_cause
    assert_match(/Single/, assert_raises(Jobgate::UnknownName) { Jobgate.scope('Singel').status }.message)
    assert_match(/"-3"|-3/, assert_raises(Jobgate::InvalidSetting) { Jobgate.scope(Single).refresh(-3) }.message)
    { { url: nil } => /url/, { url: 'http://:hunter2@x' } => /state URL/, { lease: '5' } => /lease/,
      { rules_file: "#{@folder}/none" } => /cannot be read/ }.each do |settings, cause|
      configure(**settings)
      message = assert_raises(Jobgate::InvalidSetting) { Single.perform_async }.message
      assert_match cause, message
      refute_includes message, 'hunter2'
    end
  end

  def test_a_class_with_no_code_is_deferred_and_dropped
    Jobgate.defer(Plain)
    id = push_raw('Plain')
    work { flunk 'it ran while deferred' }
    assert_match(/defer/, Jobgate.scope(Plain).why)
    Jobgate.drop_new_jobs(Plain)
    assert_nil Plain.perform_async
    Jobgate.undefer(Plain)
    work
    assert_equal [id], Board[:ended]
  end
end
