# frozen_string_literal: true

require_relative 'support'
require 'rack'
require 'rack/mock'
require 'jobgate/web'

class Viewed < Plain
  include Jobgate::Job
  jobgate key: '{0}', key_limit: 1
end

# The tab, in Sidekiq's Web UI of whichever version is installed.
class WebTest < FleetTest
  SAME_SITE = { 'HTTP_SEC_FETCH_SITE' => 'same-origin' }.freeze

  def setup
    super
    @session = {}
    2.times { Viewed.perform_async('a', 'secret') }
  end

  def test_it_is_a_tab_that_hides_arguments_unless_told_otherwise
    assert_includes get('/queues').body, '"/sidekiq/jobgate"'
    page = get('/jobgate?group=Viewed&key=a')
    assert_includes page.body, '<a href="/sidekiq/">Sidekiq</a>'
    assert_includes page.headers['Content-Security-Policy'], "default-src 'none'"
    refute_includes page.body, 'secret'
    assert_equal 'text/css', get('/jobgate?asset=style.css').media_type
    Jobgate::Web.show_args = true
    assert_includes get('/jobgate?group=Viewed&key=a').body, 'secret'
  ensure
    Jobgate::Web.show_args = false
  end

  def test_a_form_from_another_site_changes_nothing
    assert_equal 403, request('POST', '/jobgate?group=Viewed', params: { control: 'pause' }).status
    assert_equal 403, pause('HTTP_SEC_FETCH_SITE' => 'cross-site').status
    assert_equal [1, 1, 0], counts(Viewed)
  end

  def test_a_control_is_on_the_record_with_who_and_why
    assert_equal 303, pause('REMOTE_USER' => 'ada').status
    assert_equal [2, 0, 0], counts(Viewed)
    assert_equal ['ada', 'café & co'], Jobgate.command(:changes, json: true).first.values_at('who', 'why')
  end

  def test_a_visitor_with_no_name_may_only_read
    usual = Jobgate::Web.operator
    token = get('/jobgate?group=Viewed').body[/name="authenticity_token" value="(.*?)"/, 1]
    Jobgate::Web.operator = ->(_request) {}
    refute_includes get('/jobgate?group=Viewed').body, 'method="post"'
    params = { control: 'pause', authenticity_token: token }.compact
    assert_includes request('POST', '/jobgate?group=Viewed', params:, **SAME_SITE).body, 'read-only'
    assert_equal [1, 1, 0], counts(Viewed)
  ensure
    Jobgate::Web.operator = usual
  end

  def test_the_metrics_have_the_fleets_figures
    assert_includes Rack::MockRequest.new(Jobgate::Metrics).get('/', lint: true).body,
                    'jobgate_parked_jobs{group="Viewed"} 1'
  end

  private

  def request(method, path, **env)
    Rack::MockRequest.new(Sidekiq::Web).request(method, path, script_name: '/sidekiq', 'rack.session' => @session,
                                                              **env)
  end

  def get(path) = request('GET', path).tap { |response| assert_equal 200, response.status }

  def pause(env)
    token = get('/jobgate?group=Viewed').body[/name="authenticity_token" value="(.*?)"/, 1]
    params = { authenticity_token: token, control: 'pause', why: 'café & co' }.compact
    request('POST', '/jobgate?group=Viewed', params:, **SAME_SITE, **env)
  end
end
