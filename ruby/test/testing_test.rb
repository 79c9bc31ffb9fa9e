# frozen_string_literal: true

require_relative 'mail_support'
require 'jobgate/testing'

class Summarize < ActiveJob::Base
  include Jobgate::Job
  jobgate key: ->(account:, **) { "account/#{account}" }, key_limit: ->(account:, **) { Integer(account) }, limit: 50,
          cost: ->(text:, **) { text.size / 2.0 }, unique: ->(text:, **) { text }, key_rate: '100/min'
end

class PreviewedMailer < NotingMailer
  include Jobgate::Job
  jobgate key: 'user/{0}', per: { host: { key: ->(_, params:) { params[:host] }, limit: 2 } }
end

# The help that the gem gives an application's tests.
class TestingTest < FleetTest
  include Jobgate::Testing

  def test_a_preview_has_what_the_functions_and_templates_give_and_needs_no_redis
    STATE.frozen do
      assert_jobgate({ key: 'account/3', key_limit: 3, limit: 50, cost: 3, unique: 'hello', key_rates: ['100/min'] },
                     Summarize, account: 3, text: 'hello')
      assert_jobgate({ key: 'user/7', per: { host: { key: 'a.example', limit: 2, rates: [] } } },
                     'PreviewedMailer#welcome', 7, params: { host: 'a.example' })
      assert_raises(Minitest::Assertion) { assert_jobgate({ key: 'b' }, Polite, 'a') }
    end
  end

  def test_a_preview_has_the_limits_of_a_group_and_of_a_file
    use_rules(%([workers.Plain]\ngroup = "previewed"\nkey = "{0}"))
    Jobgate.configure { |gate| gate.group 'previewed', limit: 9, key_limit: ->(name) { name.size } }
    assert_jobgate({ group: 'previewed', group_limit: 9, limit: nil, key_limit: 4 }, Plain, 'acme')
  end

  def test_a_preview_raises_for_a_broken_function_and_for_a_class_with_no_rule
    assert_raises(ArgumentError) { jobgate_preview(Summarize, account: 'x', text: '') }
    assert_instance_of KeyError, assert_raises(Jobgate::KeyFailed) { jobgate_preview(Tenant, nil, {}) }.cause
    job_class(:Vague, limit: -> { 'lots' })
    assert_match(/limit function.*not a count/, assert_raises(Jobgate::InvalidSetting) do
                                                  jobgate_preview(Vague)
                                                end.message)
    assert_raises(Jobgate::UnknownName) { jobgate_preview(Plain) }
  end

  def test_a_real_gate_limits_and_drains_jobs_apart_from_all_others
    other = push_raw('Plain')
    ids = with_jobgate do
      ids = Array.new(3) { Single.perform_async } << Plain.perform_in(600)
      assert_equal [[2, 1, 0], 4], [counts(Single), drain_jobgate]
      Jobgate.scope(Single).pause
      Single.perform_async
      assert_match(/jobs are left.*paused/, assert_raises(Jobgate::Error) { drain_jobgate(wait: 0) }.message)
      ids
    end
    assert_equal [4, [other], [0, 0, 0]], [ids.uniq.size, queued.map { _1['jid'] }, counts(Single)]
  end

  def test_fake_and_inline_modes_call_key_functions_and_fill_templates
    pid = start(*ruby(<<~RUBY), 'REDIS_URL' => TestRedis.new.tap(&:stop).url)
      require "#{__dir__}/jobs"
      require 'sidekiq/testing'
      require 'jobgate/testing'
      require 'minitest/autorun'
      Jobgate.configure { |gate| gate.rule 'Plain', key: '{0.tenant}' }
      Plain.define_method(:perform) { |*| nil }
      describe 'a test' do
        include Jobgate::Testing

        it 'fails' do
          assert_raises(Jobgate::KeyFailed) { Tenant.perform_async(nil, {}) }
          assert_raises(Jobgate::KeyFailed) { Tenant.perform_bulk([[nil, {}]]) }
          assert_raises(Jobgate::KeyFailed) { Sidekiq::Testing.inline! { Plain.perform_async({ 'id' => 1 }) } }
          Tenant.perform_async(nil, { 'id' => 1 })
          with_jobgate { 2.times { Single.perform_async } && assert_equal(2, drain_jobgate) }
          assert_equal 1, Sidekiq::Worker.jobs.size
        end
      end
    RUBY
    assert_predicate stop(pid, 0), :success?
  end
end
